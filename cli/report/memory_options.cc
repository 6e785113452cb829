#include "kmem/cli/report/memory_options.h"

#include <fmt/core.h>

#include "kmem/format/error.h"
#include "kmem/format/text.h"

namespace kmem {

void KindChoice::Declare(Options& options) {
  for (const KindInfo& info : kKinds) {
    options.Each(fmt::format("--{}", info.key), "", fmt::format("Only {}", info.things),
                 [this, &info](const std::string& /*value*/) { given_.Add(info.kind); });
  }
}

void DeclareDimensions(Options& options, const std::string& help, Dimensions& into) {
  std::string names;
  for (const Dimension& dimension : AllDimensions()) names.append(" ") += dimension.name;
  options.Each("--by", "DIMENSION,...", help + ", of:" + names,
               [&into](const std::string& value) { into = ParseDimensions(value); });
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
