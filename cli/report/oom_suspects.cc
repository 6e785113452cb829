#include "kmem/cli/report/oom_suspects.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/views/suspect_finder.h"

namespace kmem {
namespace {

// Each reads all the events again, and failures come in hundreds.
constexpr uint64_t kMostIncidentReplays = 8;
constexpr size_t kIncidentSuspectRows = 5;
// The log has a clock of its own, and the last thing recorded may be just before the report.
constexpr uint64_t kMostNsAfterRecording = 5'000'000'000;

}  // namespace

void OomSuspects::SetRecording(const std::vector<std::string>& paths) {
  paths_ = paths;
  capture_.reset();
}

void OomSuspects::Note(const Notice& notice) {
  const auto is_alike = [&](const Notice& known) { return known.kind == notice.kind; };
  if (std::none_of(notices_.begin(), notices_.end(), is_alike)) notices_.push_back(notice);
}

std::optional<Table> OomSuspects::Find(const Incident& incident) {
  if (paths_.empty() || !incident.time_ns) return std::nullopt;
  if (std::count(paths_.begin(), paths_.end(), "-") != 0) {  // A pipe cannot be opened again.
    ++left_out_;
    return std::nullopt;
  }
  if (!capture_) capture_.emplace(open_(paths_));
  const std::optional<TimeRange> span = capture_->time_span();
  if (!span || *incident.time_ns < span->first_ns ||
      Excess(*incident.time_ns, span->last_ns) > kMostNsAfterRecording) {
    return std::nullopt;
  }
  if (replays_ == kMostIncidentReplays) {
    ++left_out_;
    return std::nullopt;
  }
  ++replays_;
  // The segments around an incident are kept when those before and after them go.
  Capture run = open_(paths_);
  run.KeepRunAt(*incident.time_ns);
  if (Excess(*incident.time_ns, run.time_span().value_or(*span).last_ns) > kMostNsAfterRecording) {
    Note({"suspects_left_out",
          "the segment of an incident's moment is gone or was not given, so "
          "that incident has no suspects"});
    return std::nullopt;
  }
  Replay replay = replay_until_(run, *incident.time_ns);
  SuspectFinder finder(replay);
  const LifetimeTotals totals = replay.Run({&finder.levels()}, Levels::Needs(KindSet()));
  Table table = SuspectsTable(finder.Find(totals.ledger), kIncidentSuspectRows);
  table.HoldRows();
  for (const Notice& notice : replay.notices()) {
    if (notice.kind != "sampled" && notice.kind != "thinned" && notice.kind != "lost") continue;
    Note({notice.kind, "for the suspects, " + notice.message});
  }
  return table;
}

void OomSuspects::AddNotices(std::vector<Notice>& notices) const {
  notices.insert(notices.end(), notices_.begin(), notices_.end());
  if (left_out_ == 0) return;
  notices.push_back(
      {"suspects_left_out",
       fmt::format("suspects are found for the first {} incidents of a recording that "
                   "is named as a file, and so not for {}; --incident chooses others",
                   kMostIncidentReplays, left_out_)});
}

}  // namespace kmem
