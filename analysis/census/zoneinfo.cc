// /proc/zoneinfo, from mm/vmstat.c: "Node 0, zone Normal", and then a line for each counter.
#include <algorithm>
#include <array>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

struct ZoneCounter {
  std::string_view name;
  std::optional<uint64_t> ZonePages::*member;
};

// A CPU's own "high:" has a colon, and the zone's has none.
constexpr std::array<ZoneCounter, 7> kZoneCounters = {{
    {"pages free", &ZonePages::free},
    {"min", &ZonePages::min},
    {"low", &ZonePages::low},
    {"high", &ZonePages::high},
    {"managed", &ZonePages::managed},
    {"nr_zspages", &ZonePages::zsmalloc},
    {"count:", &ZonePages::on_cpu_lists},
}};

struct ZoneinfoLine {
  LineFit fit;
  std::optional<ZonePages> zone;
  const ZoneCounter* counter = nullptr;
  uint64_t value = 0;
};

ZoneinfoLine ParseZoneinfoLine(std::string_view line) {
  std::string_view rest = line;
  if (std::optional<ZonePages> zone = TakeZoneName(rest)) {
    if (rest.empty()) return {{LineFit::kRow, line}, std::move(zone)};
    // The rows of buddyinfo and pagetypeinfo start in the same way.
    const std::string_view next = TakeZoneWord(rest);
    const bool is_theirs = next.empty() || next == "type" || ParseDecimal(next);
    return {{is_theirs ? LineFit::kForeign : LineFit::kBroken}};
  }
  for (const ZoneCounter& counter : kZoneCounters) {
    if (!TakeWords(rest, counter.name)) continue;
    const std::optional<uint64_t> value = ParseDecimal(rest);
    return value ? ZoneinfoLine{{LineFit::kDetail}, std::nullopt, &counter, *value}
                 : ZoneinfoLine{};
  }
  if (TakeWords(rest, "per-node stats") || TakeWords(rest, "pagesets") ||
      TakeWords(rest, "protection:") || TakeWords(rest, "vm stats threshold:") ||
      TakeWords(rest, "scanned") || TakeWords(rest, "cpu:")) {
    return {{LineFit::kNoise}};
  }
  TakeWord(rest);
  return {{ParseDecimal(Trim(rest)) ? LineFit::kNoise : LineFit::kForeign}};
}

}  // namespace

LineFit FitZoneinfo(std::string_view line) { return ParseZoneinfoLine(line).fit; }

uint64_t ReadZoneinfo(KindText text, Census& census) {
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    ZoneinfoLine parsed = ParseZoneinfoLine(*line);
    if (parsed.fit.role == LineFit::kForeign || parsed.fit.role == LineFit::kBroken) ++unread;
    if (parsed.zone) census.zoneinfo.push_back(std::move(*parsed.zone));
    if (parsed.counter == nullptr || census.zoneinfo.empty()) continue;
    std::optional<uint64_t>& value = census.zoneinfo.back().*parsed.counter->member;
    if (parsed.counter->member == &ZonePages::on_cpu_lists) {
      value = CappedSum(value.value_or(0), parsed.value);
    } else if (!value) {  // /proc/vmstat may follow, with some of the same names.
      value = parsed.value;
    }
  }
  std::erase_if(census.zoneinfo, [](const ZonePages& zone) {
    return !zone.free || (zone.free == 0U && zone.managed == 0U);
  });
  return unread;
}

}  // namespace kmem
