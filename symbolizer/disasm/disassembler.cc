#include "kmem/symbolizer/disasm/disassembler.h"

#include <capstone.h>
#include <elf.h>
#include <fmt/core.h>

#include "kmem/format/error.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// Blank-separated patterns for mnemonics. Capstone's own groups miss calls on several machines.
struct MachineTraits {
  cs_arch arch;
  int mode;
  std::string_view calls;
  std::string_view system_calls;
  std::string_view jumps;
};

MachineTraits TraitsOf(const CodeKind& kind) {
  const int order = kind.byte_order == ByteOrder::kBig ? CS_MODE_BIG_ENDIAN : CS_MODE_LITTLE_ENDIAN;
  switch (kind.machine) {
    case EM_386:
    case EM_X86_64:
      return {CS_ARCH_X86, kind.machine == EM_386 ? CS_MODE_32 : CS_MODE_64, "*call *call?",
              "syscall sysenter int", "j* *?j?? loop*"};
    case EM_AARCH64:  // Its instructions are little-endian whatever the data is, as are BE8's.
      return {CS_ARCH_ARM64, 0, "bl blr*", "svc", "b b.* cb*z tb*z"};
    case EM_ARM:
      return {CS_ARCH_ARM,
              (kind.is_thumb ? CS_MODE_THUMB : CS_MODE_ARM) |
                  ((kind.flags & EF_ARM_BE8) != 0 ? 0 : order),
              "bl blx bl?? blx??", "svc*", "b b.w b?? b??.w cb*z"};
    case EM_PPC:
    case EM_PPC64:
      return {CS_ARCH_PPC, CS_MODE_64 | order, "bl bla b*ctrl b*lrl", "sc scv", "b*"};
    case EM_S390:
      return {CS_ARCH_SYSZ, CS_MODE_BIG_ENDIAN, "bras brasl basr bas", "svc", "j* br* c*j*"};
    case EM_MIPS:
      return {CS_ARCH_MIPS, (kind.is_64_bit ? CS_MODE_MIPS64 : CS_MODE_MIPS32) | order,
              "jal* bal b*zal", "syscall", "j b*"};
    default:
      throw Error(fmt::format("there is no disassembler for ELF machine {}", kind.machine));
  }
}

class CapstoneSession {
 public:
  explicit CapstoneSession(const MachineTraits& traits) {
    if (cs_open(traits.arch, static_cast<cs_mode>(traits.mode), &handle_) != CS_ERR_OK) {
      throw Error("this build of Capstone lacks the binary's architecture");
    }
    if (traits.arch == CS_ARCH_X86) cs_option(handle_, CS_OPT_SYNTAX, CS_OPT_SYNTAX_ATT);
    decoded_ = cs_malloc(handle_);
  }
  CapstoneSession(const CapstoneSession&) = delete;
  CapstoneSession& operator=(const CapstoneSession&) = delete;
  ~CapstoneSession() {
    cs_free(decoded_, 1);
    cs_close(&handle_);
  }

  // Null if the bytes start with no known instruction.
  const cs_insn* Decode(std::string_view bytes, uint64_t address) {
    const auto* code = reinterpret_cast<const uint8_t*>(bytes.data());
    size_t size = bytes.size();
    return cs_disasm_iter(handle_, &code, &size, &address, decoded_) ? decoded_ : nullptr;
  }

 private:
  csh handle_ = 0;
  cs_insn* decoded_ = nullptr;
};

// Where the architecture tells, so that one unknown instruction does not garble those after it.
size_t UndecodedLength(const CodeKind& kind, std::string_view bytes) {
  if (kind.is_data) return 4;
  if (kind.machine == EM_386 || kind.machine == EM_X86_64) return 1;
  const auto first = static_cast<uint8_t>(bytes[0]);
  if (kind.machine == EM_S390) return first < 0x40 ? 2 : (first < 0xc0 ? 4 : 6);
  if (kind.is_thumb) return bytes.size() > 1 && static_cast<uint8_t>(bytes[1]) >= 0xe8 ? 4 : 2;
  return 4;
}

Instruction RawBytes(std::string_view bytes, uint64_t address) {
  Instruction raw{address, std::string(bytes), ".byte"};
  for (const char byte : bytes) {
    raw.operands += (raw.operands.empty() ? "" : ", ") + Hex(static_cast<uint8_t>(byte));
  }
  return raw;
}

bool IsOneOf(std::string_view patterns, std::string_view mnemonic) {
  while (!patterns.empty()) {
    if (GlobMatch(TakeWord(patterns), mnemonic)) return true;
  }
  return false;
}

// A direct branch has its target as its last operand.
std::optional<uint64_t> BranchTarget(const Instruction& instruction, const CodeKind& kind) {
  std::string_view last = instruction.operands;
  last = last.substr(last.rfind(' ') + 1);
  if (last.starts_with('#')) last.remove_prefix(1);
  const std::optional<uint64_t> target = ParseNumber(last);
  return target && !kind.is_64_bit ? *target & UINT32_MAX : target;
}

void ClassifyInstruction(Instruction& instruction, const CodeKind& kind,
                         const MachineTraits& traits) {
  const std::string& mnemonic = instruction.mnemonic;
  if (IsOneOf(traits.system_calls, mnemonic)) {
    instruction.flow = Instruction::Flow::kSystemCall;
    return;
  }
  const bool is_call = IsOneOf(traits.calls, mnemonic);
  // These start as branches do, and end in a number.
  const bool look_alike = IsOneOf("bic* bf? break", mnemonic);
  if (!is_call && (look_alike || !IsOneOf(traits.jumps, mnemonic))) return;
  instruction.flow = is_call ? Instruction::Flow::kCall : Instruction::Flow::kJump;
  instruction.target = BranchTarget(instruction, kind);
}

}  // namespace

std::vector<Instruction> Disassemble(const CodeKind& kind, std::string_view bytes,
                                     uint64_t address) {
  const MachineTraits traits = TraitsOf(kind);
  CapstoneSession capstone(traits);
  std::vector<Instruction> instructions;
  while (!bytes.empty()) {
    const cs_insn* decoded = kind.is_data ? nullptr : capstone.Decode(bytes, address);
    if (decoded != nullptr && decoded->size != 0) {
      instructions.push_back({address, std::string(bytes.substr(0, decoded->size)),
                              decoded->mnemonic, std::string(Trim(decoded->op_str))});
      ClassifyInstruction(instructions.back(), kind, traits);
    } else {
      instructions.push_back(RawBytes(bytes.substr(0, UndecodedLength(kind, bytes)), address));
    }
    address += instructions.back().bytes.size();
    bytes.remove_prefix(instructions.back().bytes.size());
  }
  return instructions;
}

}  // namespace kmem
