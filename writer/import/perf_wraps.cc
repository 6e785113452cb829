#include "kmem/writer/import/perf_wraps.h"

#include <algorithm>
#include <bit>

#include "kmem/format/limits.h"

namespace kmem {
namespace {

constexpr uint64_t kSmallestPerfBuffer = 4096;

}  // namespace

void PerfWrapFinder::Stretches::Add(std::optional<uint32_t> owner, size_t bytes, uint64_t time_ns) {
  if (!open || all.back().owner != owner) {
    if (!all.empty() && all.back().bytes <= kSmallestPerfBuffer / 2) all.pop_back();
    all.push_back({owner});
  }
  open = true;
  all.back().bytes += bytes;
  all.back().oldest_ns = time_ns;
}

void PerfWrapFinder::AddToStretches(const PerfEvent& event, std::string_view record,
                                    uint64_t time_ns) {
  // What perf makes up in the kernel's likeness has a time of 0.
  if (!event.attr.write_backward || event.parser.Time(record) == 0U) return EndStretch();
  by_cpu_.Add(event.parser.Cpu(record), record.size(), time_ns);
  by_thread_.Add(event.parser.Tid(record), record.size(), time_ns);
  longest_record_ = std::max<uint64_t>(longest_record_, record.size());
}

std::vector<HistoryRecord> PerfWrapFinder::Losses(bool per_thread) const {
  // The record that was partly overwritten may have been longer than any that is left.
  const uint64_t slack = std::max<uint64_t>(2 * longest_record_, 512);
  std::vector<HistoryRecord> losses;
  for (const Stretch& stretch : (per_thread ? by_thread_ : by_cpu_).all) {
    const uint64_t buffer = std::max(std::bit_ceil(stretch.bytes), kSmallestPerfBuffer);
    if (buffer - stretch.bytes >= std::min(slack, buffer / 2)) continue;
    const bool has_cpu = !per_thread && stretch.owner && *stretch.owner < limits::kCpus;
    losses.push_back({stretch.oldest_ns, Loss{.cpu = has_cpu ? *stretch.owner : kUnknownCpu}});
  }
  std::stable_sort(losses.begin(), losses.end(),
                   [](const auto& a, const auto& b) { return a.time_ns < b.time_ns; });
  return losses;
}

}  // namespace kmem
