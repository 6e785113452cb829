#include "kmem/analysis/census/incident_cause.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/census/incident_gfp.h"
#include "kmem/analysis/census/incident_holders.h"
#include "kmem/analysis/census/incident_zones.h"
#include "kmem/analysis/census/log_scanner.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// Each Explain returns whether it has decided. They are tried in the order of docs/oom.md.
class CauseFinder {
 public:
  explicit CauseFinder(Incident& incident)
      : incident_(incident),
        zones_(ZonesOpenToRequest(incident)),
        holders_(incident),
        whole_(holders_.whole_bytes()) {}

  void Run() {
    if (!ExplainSysrq() && !ExplainCgroup() && !ExplainSize() && !ExplainFragments() &&
        !ExplainZone() && !ExplainHurry()) {
      ExplainShortage();
    }
    if (!incident_.no_victim.empty()) Say("no_victim", "The kernel said: " + incident_.no_victim);
  }

 private:
  void Say(const char* reason, std::string message) {
    incident_.reasons.push_back({reason, std::move(message)});
  }
  bool Decide(const char* cause, const char* reason, std::string message) {
    incident_.cause = cause;
    Say(reason, std::move(message));
    return true;
  }
  bool is_kill() const { return incident_.kind != IncidentKind::kAllocationFailure; }
  uint64_t MachineBytes(auto... figures) const {
    return incident_.Bytes(incident_.pages.Sum(figures...));
  }
  uint64_t OpenZoneBytes(auto... figures) const {
    uint64_t sum = 0;
    for (const RequestZone& each : zones_) sum = CappedSum(sum, each.zone->bytes.Sum(figures...));
    return sum;
  }
  bool AnyZoneHasAmpleRoom() const {
    return std::any_of(zones_.begin(), zones_.end(),
                       [](const RequestZone& zone) { return zone.has_ample_room(); });
  }

  void SayWatermarks() {
    const auto largest =
        std::max_element(zones_.begin(), zones_.end(), [](const auto& a, const auto& b) {
          return a.zone->bytes.Sum(LogFigure::kMin) < b.zone->bytes.Sum(LogFigure::kMin);
        });
    if (largest == zones_.end()) return;
    Say("watermark",
        fmt::format("{} had {} free for this request, which had to leave {}.", largest->Label(),
                    FormatSize(largest->free_bytes), FormatSize(largest->floor_bytes)));
  }

  bool ExplainSysrq() {
    return incident_.by_sysrq &&
           Decide("unknown", "sysrq", "SysRq asked for this kill; no allocation had failed.");
  }

  bool ExplainCgroup() {
    if (incident_.kind != IncidentKind::kCgroupOom) return false;
    // Version 1 may run into any of its three limits.
    const auto room = [](const CgroupCharge& charge) {
      const bool binds = charge.name != "swap";
      return binds ? Excess(CappedProduct(charge.limit_kilobytes, 1024), charge.usage_bytes)
                   : UINT64_MAX;
    };
    const auto tightest =
        std::min_element(incident_.charges.begin(), incident_.charges.end(),
                         [&](const auto& a, const auto& b) { return room(a) < room(b); });
    const std::string name = incident_.cgroup ? "The cgroup " + *incident_.cgroup : "A cgroup";
    const bool has_limit =
        tightest != incident_.charges.end() && room(*tightest) < kMostCensusBytes / 2;
    Decide("cgroup_limit", "cgroup_limit",
           has_limit ? fmt::format("{} used {} of its {} limit of {}.", name,
                                   FormatSize(tightest->usage_bytes), tightest->name,
                                   FormatSize(CappedProduct(tightest->limit_kilobytes, 1024)))
                     : name + " reached its limit; the log does not give the figures.");
    holders_.SayCgroupUse();
    return true;
  }

  bool ExplainSize() {
    const uint64_t bytes = incident_.requested_bytes.value_or(0);
    const std::string& complaint = incident_.complaint;
    const bool of_vmalloc = complaint.starts_with("vmalloc");
    if (of_vmalloc &&
        (TextHas(complaint, "exceeds total") || (whole_ != 0 && bytes > whole_ / 2))) {
      const std::string memory = whole_ != 0 ? "the machine has " + FormatSize(whole_)
                                             : "that is more than the machine has";
      return Decide("too_large", "too_large",
                    fmt::format("vmalloc was asked for {}; {}.", FormatSize(bytes), memory));
    }
    if (of_vmalloc && (TextHas(complaint, "vm_struct") || TextHas(complaint, "failure: ")) &&
        (zones_.empty() || AnyZoneHasAmpleRoom())) {
      return Decide("unknown", "address_space",
                    fmt::format("vmalloc found no range of addresses for {}. /proc/vmallocinfo "
                                "shows what fills its area.",
                                FormatSize(bytes)));
    }
    for (const IncidentZone& zone : incident_.zones) {
      const auto orders = static_cast<int32_t>(zone.free_blocks.size());
      if (orders == 0 || incident_.order.value_or(0) < orders) continue;
      return Decide("too_large", "too_large",
                    fmt::format("The request was of order {}, and this kernel has no block above "
                                "order {}.",
                                *incident_.order, orders - 1));
    }
    return false;
  }

  // The figures are printed after the failure, so a few blocks may have come back. And before
  // Linux 4.4 each order had a watermark of its own, half that of the order below.
  bool HasBlocks(const RequestZone& zone) const {
    const uint64_t kept = (zone.zone->bytes.Sum(LogFigure::kMin) >> *incident_.order) +
                          incident_.requested_bytes.value_or(0);
    return zone.fitting_bytes > std::max(kept, zone.free_bytes / 20);
  }

  bool ExplainFragments() {
    using enum LogFigure;
    if (incident_.order.value_or(0) <= 0 || incident_.order >= 32) return false;
    // Near the watermarks large blocks are always scarce. That is a shortage, and no fragmentation,
    // unless there was page cache to give back.
    const uint64_t cache =
        Excess(OpenZoneBytes(kActiveFile, kInactiveFile), MachineBytes(kDirty, kWriteback));
    const bool has_cache = whole_ != 0 && cache > whole_ / 10;
    const auto had_pages = [&](const RequestZone& zone) {
      if (!has_cache) return zone.free_bytes > (is_kill() ? zone.ample_bytes : zone.low_bytes);
      return RequestCouldWait(incident_) != false || zone.free_bytes > zone.floor_bytes;
    };
    const RequestZone* roomiest = nullptr;
    for (const RequestZone& zone : zones_) {
      if (zone.zone->free_blocks.empty()) return false;
      if (HasBlocks(zone)) {
        if (zone.has_ample_room()) return false;
      } else if (had_pages(zone)) {
        if (roomiest == nullptr || zone.free_bytes > roomiest->free_bytes) roomiest = &zone;
      }
    }
    if (roomiest == nullptr) return false;
    Decide("fragmentation", "no_free_block",
           fmt::format("{} had {} free, but {} of it in usable blocks of {} (order {}) or more.",
                       roomiest->Label(), FormatSize(roomiest->free_bytes),
                       roomiest->fitting_bytes == 0 ? "none"
                                                    : "only " + FormatSize(roomiest->fitting_bytes),
                       FormatSize(incident_.requested_bytes.value_or(0)), *incident_.order));
    for (const RequestZone& zone : zones_) {
      if (!HasBlocks(zone)) continue;
      Say("lowmem_reserve",
          fmt::format("{} had such blocks, but only {} free, and keeps {} from such requests.",
                      zone.Label(), FormatSize(zone.free_bytes), FormatSize(zone.floor_bytes)));
      break;
    }
    if (RequestCouldWait(incident_) == false) {
      Say("no_wait", "The request could not wait for compaction.");
    }
    return true;
  }

  bool ExplainZone() {
    using enum LogFigure;
    if (incident_.constraint == "CONSTRAINT_CPUSET" ||
        incident_.constraint == "CONSTRAINT_MEMORY_POLICY") {
      Decide("zone", "nodes_full",
             fmt::format("{} kept the task to node {}.",
                         incident_.constraint.ends_with("CPUSET") ? "A cpuset" : "A memory policy",
                         incident_.allowed_nodes));
      SayWatermarks();
      return true;
    }
    if (zones_.empty() || AnyZoneHasAmpleRoom() || !incident_.pages.Has(kFree) || !HasAllZones()) {
      return false;
    }
    // Free memory and page cache in the zones that were closed to it.
    const uint64_t inside = OpenZoneBytes(kFree, kActiveFile, kInactiveFile);
    const uint64_t outside = Excess(MachineBytes(kFree, kActiveFile, kInactiveFile), inside);
    const uint64_t size = std::max(OpenZoneBytes(kManaged), OpenZoneBytes(kPresent) / 10 * 9);
    if (size > whole_ / 10 * 9 || outside <= whole_ / 20) return false;
    // With cache of its own to reclaim, it failed for not waiting.
    if (RequestCouldWait(incident_) == false &&
        OpenZoneBytes(kActiveFile, kInactiveFile) > size / 4) {
      return false;
    }
    std::string names;
    for (const RequestZone& zone : zones_) names += (names.empty() ? "" : ", ") + zone.Label();
    Decide("zone", "zones_full",
           fmt::format("The request could use only {}; {} was free or page cache elsewhere.", names,
                       FormatSize(outside)));
    SayWatermarks();
    if (const uint64_t slab = OpenZoneBytes(kSlabReclaimable, kSlabUnreclaimable);
        slab > size / 4) {
      Say("slab", fmt::format("Slab held {} there.", FormatSize(slab)));
    }
    return true;
  }

  // Otherwise the memory of a zone whose line is lost would seem to be out of the request's reach.
  bool HasAllZones() const {
    return std::all_of(
        incident_.zones.begin(), incident_.zones.end(), [](const IncidentZone& zone) {
          return zone.bytes.Has(LogFigure::kInactiveFile) && !zone.free_blocks.empty();
        });
  }

  bool ExplainHurry() {
    const bool atomic_percpu = TextHas(incident_.complaint, "atomic=1");
    if (is_kill() || (RequestCouldWait(incident_) != false && !atomic_percpu)) return false;
    if (incident_.order > 0 && (zones_.empty() || !HasAllZones())) {
      return Decide("unknown", "no_figures",
                    "The request could not wait, and the log does not say whether pages were "
                    "short or only large blocks.");
    }
    Decide("no_wait", "no_wait",
           fmt::format("The request ({}) could not wait for memory to be reclaimed.",
                       IncidentGfpText(incident_).value_or("atomic")));
    SayWatermarks();
    holders_.SayLargest(whole_ / 2);
    return true;
  }

  void ExplainShortage() {
    if (whole_ == 0) {
      Say("no_figures", "The log lacks the report's figures of memory, or some of them.");
      holders_.SayLargestTask();
      return;
    }
    // Some memory comes back between the failure and the report.
    const bool plenty = std::any_of(zones_.begin(), zones_.end(), [this](const RequestZone& zone) {
      return Excess(zone.free_bytes, zone.ample_bytes) > whole_ / 10;
    });
    if (plenty || (zones_.empty() && MachineBytes(LogFigure::kFree) > whole_ / 4)) {
      Say("not_short", fmt::format("Memory was not short when the kernel reported: {} was free.",
                                   FormatSize(MachineBytes(LogFigure::kFree))));
      return;
    }
    const uint64_t cma = RequestIsMovable(incident_) ? 0 : MachineBytes(LogFigure::kFreeCma);
    const std::string of_cma =
        fmt::format("{} was free in CMA, which only movable pages may use.", FormatSize(cma));
    if (cma > whole_ / 5) {
      Decide("zone", "cma", of_cma);
      SayWatermarks();
      holders_.SayLargest(0);
      return;
    }
    incident_.cause = holders_.SayLargest(0);
    if (cma > whole_ / 20) Say("cma", of_cma);
    SayWatermarks();
  }

  Incident& incident_;
  std::vector<RequestZone> zones_;
  IncidentHolders holders_;
  uint64_t whole_;  // 0 if unknown.
};

}  // namespace

void FindIncidentCause(Incident& incident) { CauseFinder(incident).Run(); }

}  // namespace kmem
