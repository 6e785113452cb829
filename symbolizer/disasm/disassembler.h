#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/bytes.h"

namespace kmem {

// What a run of bytes holds, in the terms of an ELF header.
struct CodeKind {
  uint16_t machine = 0;  // EM_...
  bool is_64_bit = false;
  ByteOrder byte_order = ByteOrder::kLittle;
  uint32_t flags = 0;
  bool is_thumb = false;
  bool is_data = false;  // A constant pool among the code.
};

struct Instruction {
  enum class Flow { kOther, kJump, kCall, kSystemCall };

  uint64_t address = 0;
  std::string bytes;     // In the file's order.
  std::string mnemonic;  // ".byte" for what Capstone does not know, and for data.
  std::string operands;
  Flow flow = Flow::kOther;
  std::optional<uint64_t> target;  // Of a direct jump or call.
};

// Covers all of `bytes`, which start at `address`. Throws Error for a machine that is not x86, Arm,
// PowerPC, s390x or MIPS.
std::vector<Instruction> Disassemble(const CodeKind& kind, std::string_view bytes,
                                     uint64_t address);

}  // namespace kmem
