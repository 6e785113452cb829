#include "kmem/analysis/views/trust.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace kmem {
namespace {

struct DoubtText {
  Doubt doubt;
  std::string_view key;
  std::string_view meaning;
};

constexpr std::array<DoubtText, 13> kDoubtTexts = {{
    {Doubt::kLostEvents, kLostEventsReason.key, kLostEventsReason.message},
    {Doubt::kDamaged, "damaged", "Part of the file is damaged, and frees went with it"},
    {Doubt::kEventsLeftOut, "events_left_out",
     "Events were sampled, throttled or skipped, as a notice says, and frees among them"},
    {Doubt::kOwnOnly, kOwnOnlyReason.key, kOwnOnlyReason.message},
    {Doubt::kFiltered, "filtered", "A kernel-side filter may have hidden frees"},
    {Doubt::kSomeCpus, "some_cpus", "Frees on the other CPUs were not recorded"},
    {Doubt::kFreesNotRecorded, "frees_not_recorded", "A kind of free event was not recorded"},
    {Doubt::kUntracedFrees, "untraced_frees",
     "Such memory is often freed with no event (bulk or RCU), which shows only on reuse"},
    {Doubt::kCut, "cut", "The capture is cut short, so its last frees are missing"},
    {Doubt::kScopeUnknown, "scope_unknown",
     "The file does not say whether all tasks were recorded"},
    {Doubt::kSomeUntracedFrees, "some_untraced_frees",
     "A little of this memory, or of its cache, was freed with no event"},
    {Doubt::kLateEvents, "late_events",
     "Enough allocations came out of order to explain the whole row"},
    {Doubt::kYoung, "young", "Most of it is under a second old, and may yet be freed; try --older"},
}};

// The kernel reports a loss only at its next write, so a later report may concern the period too.
bool LossTouchesPeriod(Replay& replay) {
  const std::vector<History::TimedLoss>& losses = replay.capture().history().losses();
  const uint64_t first_ns = replay.filter().time.first_ns;
  return std::any_of(losses.begin(), losses.end(),
                     [first_ns](const auto& loss) { return loss.time_ns >= first_ns; });
}

// By what a recorder or an importer says of gaps that it could not count as a loss.
bool LeavesOutEvents(const Recording& recording) {
  constexpr std::array<std::string_view, 5> kKinds = {
      "sampled_tracepoints", "throttled", "missing_lines", "malformed_records", "cpus_changed"};
  return std::any_of(recording.notices.begin(), recording.notices.end(), [&](const Notice& notice) {
    return std::find(kKinds.begin(), kKinds.end(), notice.kind) != kKinds.end();
  });
}

bool LeavesOutCpus(const Facts& facts) {
  const std::vector<uint32_t>& recorded = facts.recording.scope.cpus;
  const std::vector<uint32_t>& online = facts.target.cpus;
  if (recorded.empty()) return false;
  return online.empty() || std::any_of(online.begin(), online.end(), [&](uint32_t cpu) {
           return std::find(recorded.begin(), recorded.end(), cpu) == recorded.end();
         });
}

bool LacksFreeEvents(const Replay& replay, Kind kind) {
  const auto& calls = InfoOf(kind).calls;
  return std::any_of(calls.begin(), calls.end(), [&](const KindInfo::Calls& call) {
    return call.allocates != EventRole::kOther && replay.Recorded(call.allocates) &&
           !replay.Recorded(call.frees);
  });
}

}  // namespace

const char* Doubts::Trust() const {
  if (grave()) return "low";
  return bits_ != 0 ? "medium" : "high";
}

Value Doubts::Keys() const {
  Value::List keys;
  for (const DoubtText& text : kDoubtTexts) {
    if (Has(text.doubt)) keys.emplace_back(text.key);
  }
  return keys;
}

std::vector<Reason> Doubts::GraveReasons() const {
  std::vector<Reason> reasons;
  for (const DoubtText& text : kDoubtTexts) {
    if (Has(text.doubt) && text.doubt < Doubt::kCut) reasons.push_back({text.key, text.meaning});
  }
  return reasons;
}

Doubts Doubts::Without(Doubts others) const {
  others.bits_ = bits_ & ~others.bits_;
  return others;
}

std::string Doubts::Text() const {
  std::string keys;
  for (const DoubtText& text : kDoubtTexts) {
    if (Has(text.doubt)) keys.append(keys.empty() ? "" : ", ").append(text.key);
  }
  return keys;
}

Table Doubts::Explain() const {
  Table table{.path = "doubts",
              .title = bits_ != 0 ? "Why trust is lowered" : "",
              .columns = {{"doubt", "Doubt"}, {"trust", "Trust"}, {"meaning", "Meaning"}}};
  for (const DoubtText& text : kDoubtTexts) {
    Doubts alone;
    alone.Add(text.doubt);
    if (Has(text.doubt)) table.rows.push_back({text.key, alone.Trust(), text.meaning});
  }
  return table;
}

bool IsKmemleakReport(const Capture& capture) {
  return capture.facts().recording.source == "kmemleak";
}

Doubts RecordingDoubts(Replay& replay, Kind kind) {
  const Capture& capture = replay.capture();
  const Scope& scope = capture.facts().recording.scope;
  Doubts doubts;
  if (LossTouchesPeriod(replay)) doubts.Add(Doubt::kLostEvents);
  if (!capture.damage().empty()) {
    doubts.Add(Doubt::kDamaged);
  } else if (!capture.complete()) {
    doubts.Add(Doubt::kCut);
  }
  if (IsKmemleakReport(capture)) return doubts;
  if (!scope.other_tasks && scope.system_wide != true) {
    doubts.Add(scope.system_wide ? Doubt::kOwnOnly : Doubt::kScopeUnknown);
  }
  if (LeavesOutEvents(capture.facts().recording)) doubts.Add(Doubt::kEventsLeftOut);
  if (scope.filter) doubts.Add(Doubt::kFiltered);
  if (LeavesOutCpus(capture.facts())) doubts.Add(Doubt::kSomeCpus);
  if (LacksFreeEvents(replay, kind)) doubts.Add(Doubt::kFreesNotRecorded);
  return doubts;
}

Doubts DoubtsWithCarried(Replay& replay, Kind kind) {
  Doubts doubts = RecordingDoubts(replay, kind);
  if (replay.carried_since_ns() && replay.capture().facts().recording.carried->lost) {
    doubts.Add(Doubt::kLostEvents);
  }
  return doubts;
}

void NoteSampleOnly(const Replay& replay, std::string_view what, std::vector<Notice>& notices) {
  if (!replay.capture().facts().recording.sampling) return;
  notices.push_back(
      {"sample_only",
       fmt::format("{} are of the sampled addresses alone, and are not scaled up; for "
                   "all of them, record without --sample",
                   what)});
}

Notice UnreliableNotice(Kind kind, Doubts doubts) {
  return {"unreliable",
          fmt::format("outstanding {} bytes are unreliable, as frees may be missing ({})",
                      InfoOf(kind).key, doubts.Text())};
}

void NoteUnseenFrees(Replay& replay, Kind kind, std::vector<Notice>& notices) {
  if (!replay.Recorded(kind)) return;
  Doubts told;
  told.Add(Doubt::kLostEvents);
  told.Add(Doubt::kDamaged);
  const Doubts doubts = RecordingDoubts(replay, kind);
  if (doubts.Without(told).grave()) notices.push_back(UnreliableNotice(kind, doubts));
}

void NoteUnrecorded(const Replay& replay, KindSet asked, std::vector<Notice>& notices) {
  std::string names;
  std::string flags;
  for (const Kind kind : replay.Shown(asked).List()) {
    if (replay.Recorded(kind)) return;
    names.append(names.empty() ? "" : " or ") += InfoOf(kind).key;
    flags.append(" --") += InfoOf(kind).key;
  }
  notices.push_back(
      {"not_recorded",
       fmt::format("the capture holds no {} allocations; record them with `kmem-archive record{}`",
                   names, flags)});
}

}  // namespace kmem
