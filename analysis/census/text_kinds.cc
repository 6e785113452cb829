#include "kmem/analysis/census/text_kinds.h"

#include <algorithm>
#include <array>

#include "kmem/format/text.h"

namespace kmem {

std::span<const TextKind> TextKinds() {
  static constexpr std::array<TextKind, 14> kKinds = {{
      {"meminfo", FitMeminfo, ReadMeminfo},
      {"slabinfo", FitSlabinfo, ReadSlabinfo, TextKind::kRarely},
      {"slabtop", FitSlabtop, ReadSlabtop, TextKind::kRarely},
      {"vmallocinfo", FitVmallocinfo, ReadVmallocinfo, TextKind::kRarely},
      {"buddyinfo", FitBuddyinfo, ReadBuddyinfo},
      {"pagetypeinfo", FitPagetypeinfo, ReadPagetypeinfo},
      {"zoneinfo", FitZoneinfo, ReadZoneinfo},
      {"allocinfo", FitAllocinfo, ReadAllocinfo, TextKind::kRarely},
      {"page_owner", FitPageOwner, ReadPageOwner, TextKind::kOwnRules},
      {"kmemleak", FitKmemleak, ReadKmemleak, TextKind::kOwnRules},
      {"alloc_traces", FitAllocTraces, ReadAllocTraces, TextKind::kOwnRules, true},
      {"memory.stat", FitMemoryStat, ReadMemoryStat, TextKind::kNever, true},
      {"cgroups", FitProcCgroups, ReadProcCgroups},
      {"cgroup.stat", FitCgroupStat, ReadCgroupStat, TextKind::kNever, true},
  }};
  return kKinds;
}

const TextKind* FindTextKind(std::string_view name) {
  for (const TextKind& kind : TextKinds()) {
    if (kind.name == name) return &kind;
  }
  return nullptr;
}

std::optional<uint64_t> TakeDecimal(std::string_view& text) {
  std::string_view rest = text;
  const std::optional<uint64_t> number = ParseDecimal(TakeWord(rest));
  if (number) text = rest;
  return number;
}

bool TakeWords(std::string_view& text, std::string_view words) {
  std::string_view rest = text;
  while (!words.empty()) {
    if (!EqualsIgnoringCase(TakeWord(rest), TakeWord(words))) return false;
  }
  text = Trim(rest);
  return true;
}

bool IsListed(std::string_view word, std::span<const std::string_view> list) {
  return std::find(list.begin(), list.end(), word) != list.end();
}

std::string_view TakeZoneWord(std::string_view& text) {
  // The comma makes spreadsheets take these rows for theirs, and save them in their own way.
  constexpr std::string_view kSeparators = " \t,;\"";
  text.remove_prefix(std::min(text.find_first_not_of(kSeparators), text.size()));
  const std::string_view word = text.substr(0, text.find_first_of(kSeparators));
  text.remove_prefix(word.size());
  return word;
}

std::optional<ZonePages> TakeZoneName(std::string_view& text) {
  constexpr uint64_t kMostNodes = 1 << 16;
  constexpr auto kZones =
      std::to_array<std::string_view>({"DMA", "DMA32", "Normal", "HighMem", "Movable", "Device"});
  std::string_view rest = text;
  if (!rest.starts_with('"') && !StartsWithIgnoringCase(rest, "Node")) return std::nullopt;
  if (!EqualsIgnoringCase(TakeZoneWord(rest), "Node")) return std::nullopt;
  const std::optional<uint64_t> node = ParseDecimal(TakeZoneWord(rest));
  if (!EqualsIgnoringCase(TakeZoneWord(rest), "zone")) return std::nullopt;
  std::string_view name = TakeZoneWord(rest);
  if (!node || *node >= kMostNodes || name.empty()) return std::nullopt;
  for (const std::string_view known : kZones) {
    if (EqualsIgnoringCase(name, known)) name = known;
  }
  text = rest;
  return ZonePages{.node = static_cast<uint32_t>(*node), .name = std::string(name)};
}

bool ReadFreeBlocks(std::string_view text, ZonePages& zone) {
  constexpr size_t kMostOrders = 32;
  for (std::string_view word = TakeZoneWord(text); !word.empty(); word = TakeZoneWord(text)) {
    // Since 5.4, pagetypeinfo stops counting a list at ">100000".
    if (word.starts_with('>')) {
      word.remove_prefix(1);
      zone.capped = true;
    }
    const std::optional<uint64_t> count = ParseDecimal(word);
    if (!count || zone.free_blocks.size() == kMostOrders) return false;
    zone.free_blocks.push_back(*count);
  }
  return !zone.free_blocks.empty();
}

uint64_t DropCutZones(std::vector<ZonePages>& zones) {
  size_t orders = 0;
  for (const ZonePages& zone : zones) orders = std::max(orders, zone.free_blocks.size());
  return std::erase_if(zones,
                       [&](const ZonePages& zone) { return zone.free_blocks.size() < orders; });
}

}  // namespace kmem
