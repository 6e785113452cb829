#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/facts.h"
#include "kmem/format/kernel_symbols.h"
#include "kmem/writer/live/census/snapshot_taker.h"

// What /proc and /sys say of the running machine. `root` is where they are found.
namespace kmem {

// Sorted. Throws Error if neither /sys nor /proc tells.
std::vector<uint32_t> ReadOnlineCpus(const std::string& root = "");

// All but word_bits and text_anchor, which tracefs and the symbols tell.
Target ReadTarget(const std::string& root = "");

// Sets migrate_types and pageblock_order, as far as the text of /proc/pagetypeinfo gives them.
void ParsePageTypeInfo(std::string_view text, Target& target);

// Empty without /proc/kallsyms.
KernelSymbols ReadKernelSymbols(const std::string& root = "");
// Only these modules' symbols, without ever holding the rest.
KernelSymbols ReadModuleSymbols(const std::vector<std::string>& modules,
                                const std::string& root = "");
std::optional<TextAnchor> FindTextAnchor(const KernelSymbols& symbols);

}  // namespace kmem
