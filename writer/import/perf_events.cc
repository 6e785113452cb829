#include "kmem/writer/import/perf_events.h"

#include <fmt/core.h>
#include <linux/perf_event.h>

#include <array>

#include "kmem/format/bytes.h"
#include "kmem/format/limits.h"

namespace kmem {

std::string PerfEvent::DisplayName() const {
  static constexpr std::array kHardware = {"cycles",
                                           "instructions",
                                           "cache-references",
                                           "cache-misses",
                                           "branches",
                                           "branch-misses",
                                           "bus-cycles",
                                           "stalled-cycles-frontend",
                                           "stalled-cycles-backend",
                                           "ref-cycles"};
  static constexpr std::array kSoftware = {
      "cpu-clock",    "task-clock",   "page-faults",      "context-switches", "cpu-migrations",
      "minor-faults", "major-faults", "alignment-faults", "emulation-faults", "dummy"};
  if (!name.empty()) return name;
  const auto index = static_cast<size_t>(attr.config);
  if (attr.type == PERF_TYPE_HARDWARE && attr.config < kHardware.size()) return kHardware[index];
  if (attr.type == PERF_TYPE_SOFTWARE && attr.config < kSoftware.size()) return kSoftware[index];
  if (attr.type == PERF_TYPE_TRACEPOINT) return fmt::format("tracepoint-{}", attr.config);
  return fmt::format("pmu{}-{:#x}", attr.type, attr.config);
}

void PerfEventTable::Add(std::string_view attr, std::string_view ids, ByteOrder order) {
  constexpr uint64_t kNearIds = 1 << 16;
  constexpr size_t kMaxFarIds = 1 << 20;
  if (events_.size() == limits::kSchemas || far_ids_.size() + ids.size() / 8 > kMaxFarIds) {
    throw Error("it lists too many events");
  }
  const PerfAttr parsed = ParsePerfAttr(attr, order);
  const auto index = static_cast<uint32_t>(events_.size());
  events_.push_back({parsed, PerfRecordParser(parsed, order)});
  for (; ids.size() >= 8; ids.remove_prefix(8)) {
    const auto id = Load<uint64_t>(ids.data(), order);
    if (near_ids_.empty()) first_id_ = id;
    if (id - first_id_ >= kNearIds) {
      far_ids_[id] = index;
      continue;
    }
    const auto slot = static_cast<size_t>(id - first_id_);
    if (slot >= near_ids_.size()) near_ids_.resize(slot + 1);
    near_ids_[slot] = index + 1;
  }
}

PerfEvent* PerfEventTable::ByFarId(uint64_t id) {
  const auto found = far_ids_.find(id);
  return found != far_ids_.end() ? &events_[found->second] : nullptr;
}

}  // namespace kmem
