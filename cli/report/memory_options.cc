#include "kmem/cli/report/memory_options.h"

#include <fmt/core.h>

#include "kmem/format/error.h"
#include "kmem/format/text.h"
#include "kmem/io/input.h"

namespace kmem {

void KindChoice::Declare(Options& options) {
  for (const KindInfo& info : kKinds) {
    options.Each(fmt::format("--{}", info.key), "", fmt::format("Only {}", info.things),
                 [this, &info](const std::string& /*value*/) { given_.Add(info.kind); });
  }
}

void LeakChoice::Declare(Options& options) {
  options.Seconds("--older", "List only what is at least this old at the end", older_ns_);
  options.Each("--suppressions", "FILE",
               "Count apart what matches a rule in FILE, such as site:d_alloc or cache:dentry",
               [this](const std::string& path) { suppression_files_.push_back(path); });
}

void LeakChoice::ApplyTo(LeaksOptions& options) const {
  options.older_ns = older_ns_.value_or(0);
  for (const std::string& path : suppression_files_) {
    options.suppressions.Parse(ReadTextInput(path), path);
  }
}

void DeclarePageblockOptions(Options& options, PagemapOptions& into) {
  options.Each("--pageblock-order", "N", "Use blocks of 2^N pages, whatever the capture says",
               [&into](const std::string& value) {
                 into.pageblock_order =
                     static_cast<uint32_t>(ParseNumberWithin(value, 0, kLargestPageblockOrder));
               });
  options.Each("--sparse", "PERCENT",
               "A block is pinned if what cannot move fills at most this much (default 25)",
               [&into](std::string value) {
                 if (value.ends_with('%')) value.pop_back();
                 into.sparse_percent = static_cast<uint32_t>(ParseNumberWithin(value, 1, 100));
               });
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
