#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kmem/format/error.h"
#include "kmem/format/facts.h"
#include "kmem/format/history_record.h"
#include "kmem/format/kernel_symbols.h"

namespace kmem {

// Reads a kallsyms or System.map that the user named. Throws Error for any other file.
KernelSymbols ReadKallsyms(const std::string& path);

// Makes such symbols fit the recorded boot. Those of another boot are slid to the target's text
// anchor, and those that cannot be the target's are refused. Either way `notices` says so.
std::optional<KernelSymbols> FitKallsyms(KernelSymbols symbols, const Target& target,
                                         const std::string& name, std::vector<Notice>& notices);

// Reads a copy of /proc/modules that the user named. `notices` says if its addresses were hidden.
std::vector<ModuleLoad> ReadModuleList(const std::string& path, std::vector<Notice>& notices);

// Whether any of them lists the kernel itself, and not only modules or stand-ins.
bool ListsKernel(std::span<const SymbolListing> listings);

Notice HiddenSymbolsNotice(const std::string& name);

}  // namespace kmem
