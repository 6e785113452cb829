// SLUB's list of a cache's objects by call site, from mm/slub.c: "COUNT SITE age=... pid=...".
// It is alloc_calls in sysfs before 5.14, and then alloc_traces in debugfs, later with stacks.
#include <algorithm>
#include <array>

#include "kmem/analysis/census/stack_line.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

struct AllocTracesLine {
  LineFit fit;
  uint64_t count = 0;
  std::string_view site = {};
};

AllocTracesLine ParseAllocTracesLine(std::string_view line) {
  const std::optional<uint64_t> count = TakeDecimal(line);
  if (!count) return {{ParseStackLine(line) ? LineFit::kFrame : LineFit::kForeign}};
  const size_t end = std::min({line.find(" waste="), line.find(" age="), line.size()});
  const std::string_view site = Trim(line.substr(0, end));
  if (site != "<not-available>" && !ParseStackLine(site)) return {};
  // The lists of CPUs and nodes may be wrapped at any comma.
  std::string_view rest = line.substr(end);
  for (std::string_view word = TakeWord(rest); !word.empty(); word = TakeWord(rest)) {
    if (word.starts_with('<')) break;
    word.remove_prefix(word.find('=') + 1);
    if (word.find_first_not_of("0123456789/,-") != word.npos) return {{LineFit::kBroken}};
  }
  return {{end != line.size() ? LineFit::kRow : LineFit::kBroken}, *count, site};
}

}  // namespace

LineFit FitAllocTraces(std::string_view line) { return ParseAllocTracesLine(line).fit; }

std::vector<std::string_view> SplitAllocTraces(std::string_view text) {
  std::vector<std::pair<size_t, std::string>> records;  // Where each starts, and what it is of.
  LineReader lines(text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const AllocTracesLine parsed = ParseAllocTracesLine(*line);
    if (parsed.fit.role == LineFit::kRow) {
      // One stack has a record for each size that it asked for: "waste=ALL/EACH".
      std::string_view waste = line->substr(std::min(line->find(" waste="), line->size()));
      waste = TakeWord(waste);
      records.emplace_back(static_cast<size_t>(line->data() - text.data()), parsed.site);
      records.back().second += waste.substr(waste.find('/') + 1);
    } else if (!records.empty()) {
      records.back().second += *line;
    }
  }
  std::vector<std::string_view> copies;
  size_t start = 0;
  for (size_t i = 1; i < records.size(); ++i) {
    if (records[i].second != records.front().second) continue;
    copies.push_back(text.substr(start, records[i].first - start));
    start = records[i].first;
  }
  copies.push_back(text.substr(start));
  return copies;
}

uint64_t ReadAllocTraces(KindText text, Census& census) {
  const size_t first = census.stacks.size();
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const AllocTracesLine parsed = ParseAllocTracesLine(*line);
    if (parsed.fit.role == LineFit::kRow) {
      census.stacks.push_back({.source = OwnerSource::kSlub,
                               .objects = parsed.count,
                               .cache = std::string(text.label),
                               .site = std::string(parsed.site)});
    } else if (parsed.fit.role == LineFit::kFrame && census.stacks.size() > first) {
      census.stacks.back().frames.append(*line) += '\n';
    } else {
      ++unread;
    }
  }
  return unread;
}

}  // namespace kmem
