#include "kmem/reader/capture_notices.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kmem/format/text.h"

namespace kmem {

Notice CutNotice(const MemberStore& store) {
  std::optional<uint64_t> last_ns;
  std::optional<uint64_t> last_of_series_ns;
  for (const Member& member : store.members()) {
    if (member.name.kind == MemberKind::kSeries && !member.damaged) {
      last_of_series_ns = member.name.arguments[0];
    }
    if (member.name.kind != MemberKind::kEvents || member.damaged) continue;
    last_ns = std::max(last_ns.value_or(0), member.name.arguments[2]);
  }
  if (last_of_series_ns && !last_ns) {
    return {"cut", fmt::format("{}: is cut short, so any snapshots after {} s are missing; if its "
                               "series was neither killed nor still running, copy the file again",
                               store.file().name(), FormatSeconds(*last_of_series_ns))};
  }
  return {"cut", fmt::format("{}: is cut short, so its closing snapshots and {} are missing; if "
                             "its recorder finished, copy the file again",
                             store.file().name(),
                             last_ns ? "any events after " + FormatSeconds(*last_ns) + " s"
                                     : "all its events")};
}

void AddDamageNotices(const std::vector<Damage>& damage, std::vector<Notice>& notices) {
  constexpr size_t kMostNamed = 5;
  for (size_t i = 0; i < std::min(damage.size(), kMostNamed); ++i) {
    const Damage& one = damage[i];
    const std::string events =
        one.events == 0 ? "" : fmt::format(" with its {} events", one.events);
    const std::string what =
        one.member.empty() ? one.problem
                           : fmt::format("{} is left out{}: {}", one.member, events, one.problem);
    notices.push_back({"damaged", fmt::format("{}: {}; copy the file again", one.file, what)});
  }
  if (damage.size() > kMostNamed) {
    notices.push_back(
        {"damaged", fmt::format("{} more members are damaged; kmem-report verify names them",
                                damage.size() - kMostNamed)});
  }
}

Notice EarlierSegmentsNotice(const std::string& name, const Recording& first_given) {
  if (first_given.carried) {
    return {
        "earlier_segments",
        fmt::format("{}: is segment {} of its recording; of what was allocated before {} it "
                    "has only what was outstanding then, which counts in the suspects, `leaks`, "
                    "`timeline` and `stat --live`",
                    name, first_given.segment.value_or(0),
                    first_given.start_ns ? FormatSeconds(*first_given.start_ns) + " s" : "that")};
  }
  return {"earlier_segments",
          fmt::format("{}: is segment {} of its recording; earlier segments are gone (as with "
                      "--keep) or were not given, so what was allocated before {} is not counted",
                      name, first_given.segment.value_or(0),
                      first_given.start_ns ? FormatSeconds(*first_given.start_ns) + " s" : "it")};
}

Notice LossNotice(const std::vector<History::TimedLoss>& losses) {
  uint64_t count = 0;
  bool uncounted = false;
  std::set<uint32_t> cpus;
  for (const History::TimedLoss& timed : losses) {
    count += timed.loss.count.value_or(0);
    uncounted = uncounted || !timed.loss.count;
    cpus.insert(timed.loss.cpu);
  }
  std::string message = count == 0
                            ? "an unknown number of events"
                            : fmt::format("{}{} events", uncounted ? "more than " : "", count);
  message += " were lost";
  if (!cpus.contains(kUnknownCpu)) {
    message += " on CPU " + FormatCpuList({cpus.begin(), cpus.end()});
  }
  const uint64_t first_ns = losses.front().time_ns;
  const uint64_t last_ns = losses.back().time_ns;
  message += first_ns == last_ns ? fmt::format(" at {} s", FormatSeconds(first_ns))
                                 : fmt::format(" between {} s and {} s", FormatSeconds(first_ns),
                                               FormatSeconds(last_ns));
  return {"lost", message +
                      ", so counts are too low and outstanding bytes are unreliable; record "
                      "with a larger buffer (-m; at boot, trace_buf_size) or fewer events"};
}

Notice SampledNotice(const Sampling& sampling) {
  return {
      "sampled",
      fmt::format("about 1 in {} addresses was recorded, so the counts and bytes of slab objects "
                  "and pages are estimates, and an error is that of 95%; an owner of under {} "
                  "may have no row",
                  uint64_t{1} << sampling.bits,
                  FormatSize(uint64_t{4} << (sampling.bits + Sampling::kFrameShift)))};
}

Notice LateNotice(uint64_t events) {
  return {"late", fmt::format("{} events reached the recorder late and are replayed out of time "
                              "order, so a few frees may not pair with their allocations",
                              events)};
}

}  // namespace kmem
