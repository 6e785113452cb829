#include "kmem/analysis/views/suspect_finder.h"

#include <fmt/core.h>

#include "kmem/analysis/views/trust.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

Evidence EvidenceOf(Replay& replay) {
  Evidence evidence{.recorded = RecordedKinds(replay), .blind_spots = replay.BlindSpots()};
  for (const KindInfo& info : kKinds) {
    evidence.missing_frees[info.kind] = DoubtsWithCarried(replay, info.kind).GraveReasons();
  }
  const std::optional<std::string>& source = replay.capture().facts().recording.source;
  if (source == "stacks") evidence.source = Evidence::Source::kOneMoment;
  if (source == "kmemleak") evidence.source = Evidence::Source::kKmemleak;
  return evidence;
}

}  // namespace

void NoteBlindSpots(const Replay& replay, KindSet kinds, std::vector<Notice>& notices) {
  if (replay.capture().facts().recording.blind_spots.empty()) return;
  std::string calls;
  for (const UnseenCalls& unseen : replay.BlindSpots()) {
    if (!kinds.Has(unseen.kind)) continue;
    calls += fmt::format("{}{}{}", calls.empty() ? "" : ", ", unseen.missed ? "some " : "",
                         InfoOf(unseen.event).calls);
  }
  if (calls.empty()) return;
  notices.push_back(
      {"blind_spots", "the recording does not show " + calls + "; `kmem-report info` says why"});
}

KindSet RecordedKinds(const Replay& replay) {
  KindSet recorded = KindSet::None();
  for (const KindInfo& info : kKinds) {
    if (replay.Recorded(info.kind)) recorded.Add(info.kind);
  }
  return recorded;
}

std::vector<Suspect> SuspectFinder::Find(const Ledger& ledger, const EntryAmounts& amounts) {
  const TimeRange none{0, 0};
  const StepClock clock = levels_.ClockUntil(replay_.work_span().value_or(none).last_ns,
                                             replay_.time_span().value_or(none).last_ns);
  return FindSuspects(
      {ledger, replay_.catalog(), replay_.target(), levels_, clock, EvidenceOf(replay_), amounts});
}

void SuspectFinder::AddGrowthElsewhere(KindSet kinds, size_t text_rows, Report& report) const {
  std::vector<Suspect> grown;
  const Filter& filter = replay_.filter();
  if (replay_.capture().facts().recording.scope.other_tasks && !filter.NamesTasks()) {
    const std::unique_ptr<Replay> others = replay_.OfOtherTasks();
    SuspectFinder finder(*others);
    grown = finder.Find(others->Run({&finder.levels()}, Levels::Needs(kinds)).ledger);
    // Their pages have no stacks, and so no owner to name.
    std::erase_if(grown, [](const Suspect& suspect) {
      return suspect.owner == KeyPart() || !suspect.bytes_per_hour.value_or(0);
    });
  }
  const size_t count = grown.size();
  if (count != 0) {
    report.notices.push_back(
        {"growth_elsewhere",
         fmt::format("memory also grew in tasks outside the recording's scope, such as a kworker, "
                     "first at {}; for their stacks, record with -a -g",
                     OwnerLabel(grown.front().owner))});
  }
  Table table = SuspectsTable(std::move(grown), text_rows);
  table.path = "other_tasks";
  table.title = count != 0 ? "Growth in other tasks, by call site" : "";
  report.tables.push_back(std::move(table));
}

}  // namespace kmem
