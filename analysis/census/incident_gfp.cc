#include "kmem/analysis/census/incident_gfp.h"

#include <utility>

#include "kmem/format/facts.h"
#include "kmem/format/schema.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// These are the same in every release.
constexpr uint64_t kGfpDma = 0x1;
constexpr uint64_t kGfpHighMem = 0x2;
constexpr uint64_t kGfpDma32 = 0x4;
constexpr uint64_t kGfpMovable = 0x8;
constexpr uint64_t kGfpHigh = 0x20;
// Linux 4.4 split the first into the other two, and gave its bit to __GFP_RECLAIMABLE.
constexpr uint64_t kGfpWait = 0x10;
constexpr uint64_t kGfpDirectReclaim = 0x400000;
constexpr uint64_t kGfpKswapdReclaim = 0x2000000;

// From Linux 2.6.32 to 4.5. Since 4.6 the kernel prints the names.
ValueNames OldGfpNames(bool since_4_4) {
  constexpr uint64_t kIo = 0x40;
  constexpr uint64_t kFs = 0x80;
  constexpr uint64_t kHardwall = 0x20000;
  const uint64_t reclaim = since_4_4 ? kGfpDirectReclaim | kGfpKswapdReclaim : kGfpWait;
  const uint64_t reclaimable = since_4_4 ? 0x10 : 0x80000;
  const uint64_t kernel = reclaim | kIo | kFs;
  ValueNames names;
  names.flags = true;
  names.separator = "|";
  names.zero = "GFP_NOWAIT";
  const auto add = [&names](uint64_t value, const char* name) {
    names.entries.push_back({.value = value, .name = name});
  };
  add(kernel | kHardwall | kGfpHighMem | kGfpMovable, "GFP_HIGHUSER_MOVABLE");
  add(kernel | kHardwall | kGfpHighMem, "GFP_HIGHUSER");
  add(kernel | kHardwall, "GFP_USER");
  add(kernel | reclaimable, "GFP_TEMPORARY");
  add(kernel, "GFP_KERNEL");
  add(reclaim | kIo, "GFP_NOFS");
  add(since_4_4 ? kGfpHigh | 0x80000 | kGfpKswapdReclaim : kGfpHigh, "GFP_ATOMIC");
  add(reclaim, "GFP_NOIO");
  add(kGfpDma, "GFP_DMA");
  add(kGfpHighMem, "__GFP_HIGHMEM");
  add(kGfpDma32, "GFP_DMA32");
  add(kGfpHigh, "__GFP_HIGH");
  add(kIo, "__GFP_IO");
  add(kFs, "__GFP_FS");
  add(0x100, "__GFP_COLD");
  add(0x200, "__GFP_NOWARN");
  add(0x400, "__GFP_REPEAT");
  add(0x800, "__GFP_NOFAIL");
  add(0x1000, "__GFP_NORETRY");
  add(0x4000, "__GFP_COMP");
  add(0x8000, "__GFP_ZERO");
  add(0x10000, "__GFP_NOMEMALLOC");
  add(0x2000, "__GFP_MEMALLOC");
  add(kHardwall, "__GFP_HARDWALL");
  add(0x40000, "__GFP_THISNODE");
  add(reclaimable, "__GFP_RECLAIMABLE");
  add(kGfpMovable, "__GFP_MOVABLE");
  // 0x100000 stays a number: it had three meanings in those years, and vendors took it back.
  add(0x200000, "__GFP_NOTRACK");
  add(0x1000000, "__GFP_WRITE");
  add(0x800000, "__GFP_OTHER_NODE");
  add(kGfpDirectReclaim, since_4_4 ? "__GFP_DIRECT_RECLAIM" : "__GFP_NO_KSWAPD");
  if (since_4_4) {
    add(0x80000, "__GFP_ATOMIC");
    add(kGfpKswapdReclaim, "__GFP_KSWAPD_RECLAIM");
  }
  return names;
}

}  // namespace

void NameOldGfpFlags(Incident& incident) {
  if (incident.gfp_names || !incident.gfp_mask) return;
  using Release = std::pair<uint64_t, uint64_t>;
  const Release release = MajorAndMinorOf(incident.release).value_or(Release());
  if (release < Release(2, 6) || release > Release(4, 5)) return;
  static const ValueNames before_4_4 = OldGfpNames(false);
  static const ValueNames since_4_4 = OldGfpNames(true);
  incident.gfp_names =
      (release < Release(4, 4) ? before_4_4 : since_4_4).Format(*incident.gfp_mask);
}

std::optional<std::string> IncidentGfpText(const Incident& incident) {
  if (incident.gfp_names) return incident.gfp_names->empty() ? "none" : *incident.gfp_names;
  return incident.gfp_mask ? std::optional(Hex(*incident.gfp_mask)) : std::nullopt;
}

std::optional<bool> RequestCouldWait(const Incident& incident) {
  if (!incident.gfp_names) {
    const bool never =
        incident.gfp_mask && (*incident.gfp_mask & (kGfpWait | kGfpDirectReclaim)) == 0;
    return never ? std::optional(false) : std::nullopt;
  }
  for (const std::string_view name : Split(*incident.gfp_names, '|')) {
    for (const char* waits : {"GFP_KERNEL", "GFP_USER", "GFP_HIGHUSER", "GFP_NOFS", "GFP_NOIO",
                              "GFP_TEMPORARY", "__GFP_DIRECT_RECLAIM"}) {
      if (name.starts_with(waits)) return true;
    }
    if (name == "__GFP_RECLAIM" || name == "GFP_TRANSHUGE") return true;
  }
  return false;
}

ZoneRank RankOfZone(const IncidentZone& zone) {
  if (zone.name == "DMA") return ZoneRank::kDma;
  if (zone.name == "DMA32") return ZoneRank::kDma32;
  if (zone.name == "Normal") return ZoneRank::kNormal;
  return zone.name == "HighMem" ? ZoneRank::kHighMem : ZoneRank::kMovable;
}

ZoneRank HighestZoneOfRequest(const Incident& incident) {
  // The fault handler of older kernels calls the OOM killer with no flags at all.
  const bool no_flags = incident.gfp_mask == 0U && incident.kind == IncidentKind::kOomKill;
  if (!incident.gfp_mask || no_flags) return ZoneRank::kMovable;
  const uint64_t mask = *incident.gfp_mask;
  if ((mask & kGfpDma) != 0) return ZoneRank::kDma;
  if ((mask & kGfpDma32) != 0) return ZoneRank::kDma32;
  if ((mask & kGfpHighMem) == 0) return ZoneRank::kNormal;
  return (mask & kGfpMovable) != 0 ? ZoneRank::kMovable : ZoneRank::kHighMem;
}

bool RequestIsMovable(const Incident& incident) {
  return (incident.gfp_mask.value_or(kGfpMovable) & kGfpMovable) != 0;
}

bool RequestIsUrgent(const Incident& incident) {
  return (incident.gfp_mask.value_or(0) & kGfpHigh) != 0;
}

}  // namespace kmem
