#include "kmem/symbolizer/disasm/function_code.h"

#include <elf.h>
#include <fmt/core.h>

#include <algorithm>

#include "kmem/format/error.h"
#include "kmem/format/text.h"
#include "kmem/symbolizer/elf/demangle.h"
#include "kmem/symbolizer/elf/relocations.h"

namespace kmem {
namespace {

constexpr uint64_t kMaxDisassembledBytes = 256 << 10;

std::vector<Instruction> DisassembleRuns(const ElfFile& file, const ElfSymbols& symbols,
                                         const ElfSymbol& function, std::string_view bytes) {
  CodeKind kind{file.machine(), file.is_64_bit(), file.byte_order(), file.flags(),
                function.is_thumb};
  std::vector<Instruction> all;
  size_t done = 0;
  const auto run_to = [&](size_t end) {
    if (end == done) return;
    for (Instruction& instruction :
         Disassemble(kind, bytes.substr(done, end - done), function.address + done)) {
      all.push_back(std::move(instruction));
    }
    done = end;
  };
  const bool has_marks = file.machine() == EM_ARM || file.machine() == EM_AARCH64;
  for (const CodeMark& mark : has_marks ? symbols.marks() : std::span<const CodeMark>()) {
    if (mark.address < function.address || mark.address - function.address >= bytes.size()) {
      continue;
    }
    run_to(static_cast<size_t>(mark.address - function.address));
    kind.is_data = mark.kind == 'd';
    kind.is_thumb = mark.kind == 't';
  }
  run_to(bytes.size());
  return all;
}

std::string NameOfTarget(const ElfSymbols& symbols, uint64_t target) {
  const ElfSymbol* symbol = symbols.At(target);
  if (symbol == nullptr) return {};
  const uint64_t offset = target - symbol->address;
  return Demangle(symbol->name) + (offset == 0 ? "" : "+" + Hex(offset));
}

const Relocation* RelocationWithin(const std::vector<Relocation>& relocations, uint64_t offset,
                                   size_t size) {
  const auto at = std::lower_bound(
      relocations.begin(), relocations.end(), offset,
      [](const Relocation& relocation, uint64_t wanted) { return relocation.offset < wanted; });
  return at != relocations.end() && at->offset - offset < size ? &*at : nullptr;
}

}  // namespace

std::vector<FunctionInstruction> DisassembleFunction(const ElfFile& file, const ElfSymbols& symbols,
                                                     const ElfSymbol& function) {
  if (function.size > kMaxDisassembledBytes) {
    throw Error(fmt::format("{}: {} is larger than {}, the most that is disassembled", file.name(),
                            function.name, FormatSize(kMaxDisassembledBytes)));
  }
  const std::string bytes = file.ReadAddress(function.address, function.size);
  if (bytes.empty()) {
    throw Error(fmt::format("{}: lacks the code of {}", file.name(), function.name));
  }
  const ElfSection* section = file.SectionAt(function.address);
  const std::vector<Relocation> relocations =
      ReadRelocations(file, static_cast<size_t>(section - file.sections().data()));

  std::vector<FunctionInstruction> code;
  for (Instruction& instruction : DisassembleRuns(file, symbols, function, bytes)) {
    std::string name;
    // In a module, the operand is a blank that the loader fills in.
    if (const Relocation* blank = RelocationWithin(
            relocations, instruction.address - section->address, instruction.bytes.size())) {
      instruction.target.reset();
      if (!IsAssemblerMark(blank->symbol_name)) name = Demangle(blank->symbol_name);
    } else if (instruction.target) {
      name = NameOfTarget(symbols, *instruction.target);
    }
    code.push_back({std::move(instruction), std::move(name)});
  }
  return code;
}

}  // namespace kmem
