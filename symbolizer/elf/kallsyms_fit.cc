#include "kmem/symbolizer/elf/kallsyms_fit.h"

#include <fmt/core.h>

#include "kmem/format/proc_modules.h"
#include "kmem/format/text.h"
#include "kmem/io/input.h"

namespace kmem {
namespace {

// Every architecture moves its kernel by whole pages.
constexpr uint64_t kSmallestSlide = 4096;

// Modules are placed anew in each boot, so their symbols do not carry over.
KernelSymbols SlideKernelSymbols(const KernelSymbols& symbols, uint64_t slide) {
  std::string text;
  for (size_t index = 0; index < symbols.size(); ++index) {
    KernelSymbol symbol = symbols[index];
    if (!symbol.module.empty() || symbol.type == 'A' || symbol.type == 'a') continue;
    symbol.address += slide;
    AppendSymbolLine(text, symbol);
  }
  return KernelSymbols::Parse(std::move(text));
}

// Why symbols whose anchor is at `listed` cannot be the target's; empty if they can.
std::string WhyAnotherKernel(std::optional<uint64_t> listed, const Target& target) {
  const TextAnchor& anchor = *target.text_anchor;
  if (!listed) return fmt::format("it has no {}, which the recorded kernel had", anchor.symbol);
  const bool other_width = (*listed > UINT32_MAX) != (anchor.address > UINT32_MAX) &&
                           target.arch != "s390x";  // It may run at either end of memory.
  if (other_width || (anchor.address - *listed) % kSmallestSlide != 0) {
    return fmt::format("its {} at {} cannot have moved to the recorded {}", anchor.symbol,
                       Hex(*listed), Hex(anchor.address));
  }
  return {};
}

}  // namespace

KernelSymbols ReadKallsyms(const std::string& path) {
  std::string text = ReadTextInput(path);
  KernelSymbols symbols;
  try {
    symbols = KernelSymbols::Parse(std::move(text));
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}: {}; give a whole copy of the target's /proc/kallsyms or System.map", path,
                    error.what()));
  }
  if (symbols.empty() && !symbols.hidden()) {
    throw Error(path + ": holds no symbols; copy the target's /proc/kallsyms with cat");
  }
  return symbols;
}

std::optional<KernelSymbols> FitKallsyms(KernelSymbols symbols, const Target& target,
                                         const std::string& name, std::vector<Notice>& notices) {
  if (symbols.hidden()) {
    notices.push_back(HiddenSymbolsNotice(name));
    return std::nullopt;
  }
  if (symbols.AddressOf("_stext") && !symbols.AddressOf("_etext")) {
    notices.push_back({"symbols_partial",
                       name + ": has no _etext, so it is cut or filtered, and an address whose "
                              "function it lacks may get an earlier one's name; copy all of it"});
  }
  if (!target.text_anchor) return symbols;
  const TextAnchor& anchor = *target.text_anchor;
  const std::optional<uint64_t> listed = symbols.AddressOf(anchor.symbol);
  if (const std::string why = WhyAnotherKernel(listed, target); !why.empty()) {
    notices.push_back(
        {"symbols_refused",
         fmt::format("{}: not used, because {}; give the kallsyms of the recorded kernel", name,
                     why)});
    return std::nullopt;
  }
  if (*listed == anchor.address) return symbols;
  notices.push_back(
      {"symbols_slid",
       fmt::format("{}: is of another boot, so its {} was moved from {} to {} and its module "
                   "symbols were left out; the names are right only if it is of the same build",
                   name, anchor.symbol, Hex(*listed), Hex(anchor.address))});
  return SlideKernelSymbols(symbols, anchor.address - *listed);
}

std::vector<ModuleLoad> ReadModuleList(const std::string& path, std::vector<Notice>& notices) {
  const std::string text = ReadTextInput(path);
  try {
    ProcModules list = ParseProcModules(text);
    if (list.hidden) notices.push_back(HiddenSymbolsNotice(path));
    return std::move(list.modules);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path, error.what()));
  }
}

bool ListsKernel(std::span<const SymbolListing> listings) {
  for (const SymbolListing& listing : listings) {
    for (size_t index = 0; index < listing.symbols.size(); ++index) {
      const KernelSymbol symbol = listing.symbols[index];
      if (symbol.module.empty() && !IsStandInAddress(symbol.address)) return true;
    }
  }
  return false;
}

Notice HiddenSymbolsNotice(const std::string& name) {
  return {"symbols_hidden",
          name +
              ": every address is zero, so it names nothing; read it again as root with "
              "kernel.kptr_restrict at 0 or 1"};
}

}  // namespace kmem
