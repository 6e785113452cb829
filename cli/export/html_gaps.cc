#include "kmem/cli/export/html_gaps.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "kmem/format/member.h"

namespace kmem {
namespace {

constexpr std::string_view kGapOfDamage = "Events are missing here: the file is damaged";

TimeRange TimesOfChunk(const MemberName& name) {
  return {name.arguments.at(1), name.arguments.at(2)};
}

// Follows the intact members in their order. Their names tell where the others were.
class GapFinder {
 public:
  GapFinder(const Capture& capture, TimeRange span) : span_(span), reached_ns_(span.first_ns) {
    for (const Damage& damage : capture.damage()) {
      const std::optional<MemberName> name = MemberName::Parse(damage.member);
      if (!name) {
        has_nameless_damage_ = true;
        continue;
      }
      damaged_.insert(name->number);
      if (name->kind == MemberKind::kEvents) gaps_.push_back({TimesOfChunk(*name), kGapOfDamage});
    }
    // The reader puts such a loss at the start of a segment that does not follow on.
    for (const History::TimedLoss& timed : capture.history().losses()) {
      if (timed.loss == Loss{.cpu = kUnknownCpu}) resumptions_.push_back(timed.time_ns);
    }
  }

  void Add(const MemberName& name) {
    if (name.number <= last_number_) {
      starts_segment_ = true;
      has_end_ = false;
      last_number_ = 0;
    }
    const auto named =
        std::distance(damaged_.upper_bound(last_number_), damaged_.upper_bound(name.number));
    if (has_nameless_damage_ && name.number > last_number_ + 1 + static_cast<uint64_t>(named)) {
      lacks_member_ = true;
    }
    last_number_ = name.number;
    if (name.kind == MemberKind::kEnd) has_end_ = true;
    if (name.kind == MemberKind::kEvents) Reach(TimesOfChunk(name));
  }

  std::vector<EventGap> Finish(bool is_cut) {
    Reach({span_.last_ns, reached_ns_});
    if (is_cut && !has_end_) {
      gaps_.push_back({{reached_ns_, UINT64_MAX}, "The capture is cut: later events are missing"});
    }
    return std::move(gaps_);
  }

 private:
  void Reach(TimeRange chunk) {
    const TimeRange before{std::min(reached_ns_, chunk.first_ns), chunk.first_ns};
    if (std::exchange(lacks_member_, false)) {
      gaps_.push_back({before, "Events may be missing here: a part of the file is gone"});
    }
    if (std::exchange(starts_segment_, false)) {
      const auto resumed = std::find_if(resumptions_.rbegin(), resumptions_.rend(),
                                        [&](uint64_t time_ns) { return before.Contains(time_ns); });
      if (resumed != resumptions_.rend()) {
        gaps_.push_back({{before.first_ns, *resumed},
                         "Events are missing here: a segment is cut or was not given"});
      }
    }
    reached_ns_ = std::max(reached_ns_, chunk.last_ns);
  }

  TimeRange span_;
  uint64_t reached_ns_;
  uint64_t last_number_ = 0;
  bool has_nameless_damage_ = false;
  bool starts_segment_ = false;  // Since the last chunk, as is the next.
  bool lacks_member_ = false;
  bool has_end_ = false;
  std::set<uint64_t> damaged_;
  std::vector<uint64_t> resumptions_;
  std::vector<EventGap> gaps_;
};

}  // namespace

std::vector<TimeRange> FindLossStretches(Capture& capture) {
  // By CPU, and then by the time of the loss: the latest event since the loss before it.
  std::map<uint32_t, std::map<uint64_t, std::optional<uint64_t>>> latest;
  for (const History::TimedLoss& timed : capture.history().losses()) {
    if (timed.loss.cpu != kUnknownCpu) latest[timed.loss.cpu][timed.time_ns];
  }
  if (latest.empty()) return {};
  capture.ForEachBatch([&latest](const Batch& batch, const Batch* /*next*/) {
    for (const Event& event : batch.events) {
      const auto of_cpu = latest.find(event.cpu);
      if (of_cpu == latest.end()) continue;
      const auto loss = of_cpu->second.upper_bound(event.time_ns);
      if (loss == of_cpu->second.end()) continue;
      loss->second = std::max(loss->second.value_or(0), event.time_ns);
    }
  });
  std::vector<TimeRange> stretches;
  for (const auto& [cpu, losses] : latest) {
    for (const auto& [time_ns, event_ns] : losses) {
      stretches.push_back({event_ns.value_or(time_ns), time_ns});
    }
  }
  return stretches;
}

std::vector<EventGap> FindEventGaps(Capture& capture) {
  const std::optional<TimeRange> span = capture.time_span();
  if (!span) return {};
  const std::vector<Notice> notices = capture.notices();
  const auto has = [&notices](std::string_view kind) {
    return std::any_of(notices.begin(), notices.end(),
                       [kind](const Notice& notice) { return notice.kind == kind; });
  };
  std::vector<EventGap> gaps;
  if (has("cut") || has("damaged") || has("segment_gap")) {
    GapFinder finder(capture, *span);
    capture.ForEachMember([&finder](std::string_view name, std::string_view /*stored*/) {
      if (const std::optional<MemberName> parsed = MemberName::Parse(name)) finder.Add(*parsed);
    });
    gaps = finder.Finish(has("cut"));
  }
  if (has("earlier_segments")) {
    gaps.push_back({{0, span->first_ns}, "Earlier segments are gone, or were not given"});
  }
  if (has("input_damaged")) {
    gaps.push_back({{span->last_ns, UINT64_MAX},
                    "The input was cut or damaged: events may be missing here, or anywhere"});
  }
  return gaps;
}

}  // namespace kmem
