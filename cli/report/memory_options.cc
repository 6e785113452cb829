#include "kmem/cli/report/memory_options.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "kmem/format/error.h"
#include "kmem/format/text.h"

namespace kmem {

void AllocatorChoice::Declare(Options& options) {
  options.Flag("--slab", "Only slab objects", slab_given);
  options.Flag("--page", "Only pages", page_given);
}

void DeclareGroupBy(Options& options, std::string help, GroupBy& into) {
  static constexpr std::array<std::pair<std::string_view, GroupBy>, 7> kNames = {
      {{"site", GroupBy::kSite},
       {"callsite", GroupBy::kSite},
       {"function", GroupBy::kFunction},
       {"stack", GroupBy::kStack},
       {"cache", GroupBy::kCache},
       {"module", GroupBy::kModule},
       {"task", GroupBy::kTask}}};
  options.Each("--by", "site|function|stack|cache|module|task", std::move(help),
               [&into](const std::string& value) {
                 for (const auto& [name, by] : kNames) {
                   if (name != value) continue;
                   into = by;
                   return;
                 }
                 throw UsageError(fmt::format(
                     "\"{}\" is not one of site, function, stack, cache, module and task", value));
               });
}

void DeclareTextRows(Options& options, size_t& into) {
  options.Each("-l,--line", "N",
               fmt::format("Show N rows of each long table in text (default {})", into),
               [&into](const std::string& value) {
                 into = static_cast<size_t>(ParseNumberWithin(value, 0, UINT32_MAX));
               });
}

uint64_t ParseNumberWithin(const std::string& text, uint64_t least, uint64_t most) {
  const std::optional<uint64_t> number = ParseDecimal(text);
  if (!number || *number < least || *number > most) {
    throw UsageError(fmt::format("\"{}\" is not a number from {} to {}", text, least, most));
  }
  return *number;
}

}  // namespace kmem
