#pragma once

#include <string>
#include <vector>

#include "kmem/symbolizer/disasm/disassembler.h"
#include "kmem/symbolizer/elf/elf_symbols.h"

namespace kmem {

struct FunctionInstruction {
  Instruction instruction;
  std::string target_name;  // "kfree" or "main+0x1c". Empty if unknown.
};

// The instructions of one function, with Arm's constant pools and Thumb code told apart, and with
// the names of what they call. Throws Error if the file lacks the code.
std::vector<FunctionInstruction> DisassembleFunction(const ElfFile& file, const ElfSymbols& symbols,
                                                     const ElfSymbol& function);

}  // namespace kmem
