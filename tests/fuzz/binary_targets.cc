// Binaries, which libelf, libdw and Capstone read for us, and the kernel's BTF and kcore.
#include <elf.h>

#include <array>

#include "fuzz/target.h"
#include "kmem/symbolizer/disasm/disassembler.h"
#include "kmem/symbolizer/disasm/function_code.h"
#include "kmem/symbolizer/dwarf/line_table.h"
#include "kmem/symbolizer/elf/demangle.h"
#include "kmem/symbolizer/elf/elf_excerpt.h"
#include "kmem/symbolizer/elf/elf_symbols.h"
#include "kmem/symbolizer/elf/object_id.h"
#include "kmem/writer/live/kernel/btf.h"
#include "kmem/writer/live/kernel/kcore.h"

namespace kmem {
namespace {

// Enough to reach all the code, and few enough to keep each run short.
std::span<const ElfSymbol> FirstSymbols(const ElfSymbols& symbols) {
  return symbols.all().first(std::min<size_t>(symbols.all().size(), 16));
}

void FuzzElf(std::string_view input) {
  const ElfFile file(std::string(input), "fuzz");
  ObjectIdOf(file);
  const ElfSymbols symbols(file);
  const ElfExcerpt excerpt = ElfExcerpt::Symbols(file);
  const ElfFile copy(excerpt.Read(0, excerpt.size()), "excerpt");
  const ElfSymbols copied_symbols(copy);
  for (const ElfSymbol& symbol : FirstSymbols(symbols)) {
    symbols.At(symbol.address + 1);
    Require(!symbols.Named(symbol.name).empty(), "a symbol is found by its name");
    if (symbol.is_code) DisassembleFunction(file, symbols, symbol);
  }
}

void FuzzDwarf(std::string_view input) {
  const ElfFile file(std::string(input), "fuzz");
  LineTable lines(file);
  const ElfSymbols symbols(file);
  for (const ElfSymbol& symbol : FirstSymbols(symbols)) {
    lines.At(symbol.address);
    lines.At(symbol.address + symbol.size / 2);
  }
}

void FuzzDisassembly(std::string_view input) {
  constexpr std::array<uint16_t, 8> kMachines = {EM_386, EM_X86_64, EM_ARM,  EM_AARCH64,
                                                 EM_PPC, EM_PPC64,  EM_S390, EM_MIPS};
  const uint8_t choice = TakeChoice(input);
  const CodeKind kind{.machine = kMachines[choice % kMachines.size()],
                      .is_64_bit = (choice & 8) != 0,
                      .byte_order = (choice & 16) != 0 ? ByteOrder::kBig : ByteOrder::kLittle,
                      .is_thumb = (choice & 32) != 0};
  std::string covered;
  for (const Instruction& one : Disassemble(kind, input, 0x1000)) covered += one.bytes;
  Require(covered == input, "the instructions cover every byte");
}

void FuzzDemangle(std::string_view input) { Demangle(input); }

void FuzzBtf(std::string_view input) {
  ReadKernelTypes(PathOf(InputFile::FromBytes(input, "fuzz")));
}

void FuzzKcore(std::string_view input) {
  const Kcore kcore(PathOf(InputFile::FromBytes(input, "fuzz")));
  kcore.NotedNumber("SIZE(page)");
  kcore.ReadWords(kcore.NotedSymbol("mem_section").value_or(0), 4);
}

const bool kBinaryTargetsAdded =
    AddFuzzTarget("elf", FuzzElf) && AddFuzzTarget("dwarf", FuzzDwarf) &&
    AddFuzzTarget("disassembly", FuzzDisassembly) && AddFuzzTarget("demangle", FuzzDemangle) &&
    AddFuzzTarget("btf", FuzzBtf) && AddFuzzTarget("kcore", FuzzKcore);

}  // namespace
}  // namespace kmem
