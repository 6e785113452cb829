// /proc/slabinfo, version 2.1, of SLAB and SLUB alike (cache_show in mm/slab_common.c):
// NAME ACTIVE ALL SIZE PER_SLAB PAGES : tunables A B C : slabdata ACTIVE_SLABS SLABS SHARED
#include <algorithm>
#include <array>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

bool IsSlabinfoTitle(std::string_view line) {
  if (TakeWords(line, "slabinfo - version:") || TakeWords(line, "# name <active_objs>"))
    return true;
  // The rest of a wrapped one.
  return line.find("<pagesperslab>") != line.npos || line.find("<batchcount>") != line.npos;
}

// What follows the first colon. A narrow terminal may have cut it anywhere, and a kernel with
// CONFIG_DEBUG_SLAB adds statistics. False if it is something else.
bool ReadSlabdata(std::string_view text, std::optional<uint64_t>& slabs) {
  constexpr auto kWords =
      std::to_array<std::string_view>({"tunables", "", "", "", ":", "slabdata", "", "", ""});
  std::array<uint64_t, kWords.size()> numbers{};
  for (size_t i = 0; i < kWords.size(); ++i) {
    const std::string_view word = TakeWord(text);
    if (word.empty()) return true;
    if (!kWords.at(i).empty()) {
      if (word != kWords.at(i)) return text.empty() && kWords.at(i).starts_with(word);
    } else if (const std::optional<uint64_t> number = ParseDecimal(word)) {
      numbers.at(i) = *number;
    } else {
      return false;
    }
  }
  slabs = numbers[kWords.size() - 2];
  TakeDecimal(text);  // Some Android kernels add a column.
  return Trim(text).empty() || TakeWords(text, ":") || Trim(text).starts_with('<');
}

struct SlabinfoLine {
  std::string_view name;
  std::array<uint64_t, 5> numbers{};
  size_t count = 0;
  bool whole = false;
  std::optional<uint64_t> slabs;
};

SlabinfoLine ParseSlabinfoLine(std::string_view line) {
  SlabinfoLine parsed;
  std::string_view rest = line;
  parsed.name = TakeWord(rest);
  // A few drivers put a blank in a cache's name. A word such as "host:" or "#" is someone's prefix.
  const bool may_go_on = line.find_first_of("#+-0123456789") != 0 && !parsed.name.ends_with(':');
  if (std::string_view after = rest; may_go_on && !TakeDecimal(after) && !TakeWord(rest).empty()) {
    parsed.name = line.substr(0, line.size() - rest.size());
  }
  for (uint64_t& number : parsed.numbers) {
    const std::optional<uint64_t> taken = TakeDecimal(rest);
    if (!taken) return parsed;
    number = *taken;
    ++parsed.count;
  }
  parsed.whole = TakeWords(rest, ":") && ReadSlabdata(rest, parsed.slabs);
  return parsed;
}

SlabRow SlabRowOf(const SlabinfoLine& line) {
  const auto [active, all, size, per_slab, pages] = line.numbers;
  SlabRow row{.name = std::string(line.name), .objects = active, .object_bytes = size};
  if (!line.whole) return row;
  row.objects_per_slab = per_slab;
  const uint64_t filled = per_slab == 0 ? 0 : all / per_slab + (all % per_slab != 0 ? 1 : 0);
  row.pages = CappedProduct(line.slabs.value_or(filled), pages);
  if (pages != 0) row.bytes_per_page = CappedProduct(size, per_slab) / pages;
  return row;
}

}  // namespace

LineFit FitSlabinfo(std::string_view line) {
  if (IsSlabinfoTitle(line)) return {LineFit::kTitle};
  const SlabinfoLine parsed = ParseSlabinfoLine(line);
  if (parsed.whole) return {LineFit::kRow, parsed.name};
  const bool marked = line.find(": tunables") != std::string_view::npos;
  return {marked ? LineFit::kBroken : LineFit::kForeign};
}

uint64_t ReadSlabinfo(KindText text, Census& census) {
  std::vector<SlabRow>& rows = census.slabinfo.emplace();
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    if (IsSlabinfoTitle(*line)) continue;
    const SlabinfoLine parsed = ParseSlabinfoLine(*line);
    if (parsed.count >= 3) rows.push_back(SlabRowOf(parsed));
    if (!parsed.whole) ++unread;
  }
  return unread;
}

}  // namespace kmem
