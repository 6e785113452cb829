// `slabtop -o` of procps: OBJS ACTIVE USE% OBJ_SIZE SLABS OBJ/SLAB CACHE_SIZE NAME.
#include <algorithm>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

bool IsSlabtopTitle(std::string_view line) {
  return TakeWords(line, "Active / Total") || TakeWords(line, "Minimum / Average / Maximum") ||
         TakeWords(line, "OBJS ACTIVE USE");
}

// "0.19K", or "0,19K" in many locales. It is rounded to the nearest byte.
std::optional<uint64_t> ParseSlabtopSize(std::string_view word) {
  const size_t unit = word.find_first_not_of("0123456789.,");
  if (unit == std::string_view::npos) return std::nullopt;
  std::string number(word.substr(0, unit));
  std::replace(number.begin(), number.end(), ',', '.');
  constexpr uint64_t kBillion = 1'000'000'000;
  const std::optional<uint64_t> billionths = ParseSeconds(number);
  const std::optional<uint64_t> scale = ParseSize("1" + std::string(word.substr(unit)));
  if (!billionths || !scale) return std::nullopt;
  return CappedSum(CappedProduct(*billionths / kBillion, *scale),
                   (CappedProduct(*billionths % kBillion, *scale) + kBillion / 2) / kBillion);
}

struct SlabtopLine {
  LineFit fit;
  SlabRow row;
};

SlabtopLine ParseSlabtopLine(std::string_view line) {
  if (!TakeDecimal(line)) return {};
  const std::optional<uint64_t> active = TakeDecimal(line);
  if (!active || !TakeWord(line).ends_with('%')) return {};
  const std::optional<uint64_t> size = ParseSlabtopSize(TakeWord(line));
  if (!size) return {};
  const bool counted = TakeDecimal(line) && TakeDecimal(line);
  const std::optional<uint64_t> bytes = ParseSlabtopSize(TakeWord(line));
  const std::string_view name = TakeWord(line);
  if (!counted || !bytes || name.empty() || !(line.empty() || Trim(line).starts_with('<'))) {
    return {{LineFit::kBroken}};
  }
  return {{LineFit::kRow, name},
          {.name = std::string(name), .objects = *active, .object_bytes = *size, .bytes = bytes}};
}

}  // namespace

LineFit FitSlabtop(std::string_view line) {
  return IsSlabtopTitle(line) ? LineFit{LineFit::kTitle} : ParseSlabtopLine(line).fit;
}

uint64_t ReadSlabtop(KindText text, Census& census) {
  std::vector<SlabRow>& rows = census.slabtop.emplace();
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    if (SlabtopLine parsed = ParseSlabtopLine(*line); parsed.fit.role == LineFit::kRow) {
      rows.push_back(std::move(parsed.row));
    } else if (!IsSlabtopTitle(*line)) {
      ++unread;
    }
  }
  return unread;
}

}  // namespace kmem
