// The tables that say what was recorded, and how far the others can be trusted.
#include <algorithm>

#include "kmem/analysis/views/trust.h"
#include "kmem/cli/export/capture_id.h"
#include "kmem/cli/export/sql_export.h"
#include "kmem/format/notice_kinds.h"
#include "kmem/format/version.h"

namespace kmem {
namespace {

struct SqlCapture {
  const Capture& capture;
  const Target& target;
  const Recording& recording;
  std::optional<TimeRange> span;
  std::string_view filtered_by;

  std::optional<uint64_t> Time(uint64_t TimeRange::*end) const {
    return span ? std::optional(*span.*end) : std::nullopt;
  }
  std::optional<uint64_t> StartUnixNs() const {
    const std::optional<WallClock>& wall = recording.wall_clock;
    if (!span || !wall) return std::nullopt;
    return wall->unix_ns + span->first_ns - wall->time_ns;
  }
  std::optional<uint64_t> LostEvents() const {
    const auto& losses = capture.history().losses();
    const auto is_counted = [](const auto& one) { return one.loss.count.has_value(); };
    return NullUnless(std::all_of(losses.begin(), losses.end(), is_counted), capture.lost_events());
  }
};

std::vector<SqlColumn<SqlCapture>> CaptureColumns() {
  using R = const SqlCapture&;
  return {
      {"hostname", [](R r) { return r.target.hostname; }},
      {"kernel_release", [](R r) { return r.target.release; }},
      {"arch", [](R r) { return r.target.arch; }},
      {"boot_id", [](R r) { return r.target.boot_id; }},
      {"page_size", [](R r) { return r.target.page_size; }},
      {"memory_bytes", [](R r) { return r.target.memory_bytes; }},
      {"recording_id", [](R r) { return r.recording.id; }},
      {"source", [](R r) { return r.recording.source; }},
      {"start_ns", [](R r) { return r.Time(&TimeRange::first_ns); }},
      {"end_ns", [](R r) { return r.Time(&TimeRange::last_ns); }},
      {"start_unix_ns", [](R r) { return r.StartUnixNs(); }},
      {"system_wide", [](R r) { return r.recording.scope.system_wide; }},
      {"hashed_pointers", [](R r) { return r.recording.hashed_pointers; }},
      {"complete", [](R r) { return r.capture.complete(); }},
      {"lost_events", [](R r) { return r.LostEvents(); }},
      {"filtered_by", [](R r) { return NullIfEmpty(r.filtered_by); }},
      {"exporter_version", [](R) { return Version(); }},
  };
}

struct SqlKind {
  const KindInfo& info;
  const KindTotals& totals;
  bool recorded;
  Doubts doubts;
};

std::vector<SqlColumn<SqlKind>> KindColumns() {
  using R = const SqlKind&;
  return {
      {"kind", [](R r) { return r.info.key; }},
      {"recorded", [](R r) { return r.recorded; }},
      {"trust", [](R r) { return NullUnless(r.recorded, r.doubts.Trust()); }},
      {"doubts", [](R r) { return NullUnless(r.recorded, r.doubts.Text()); }},
      {"failures", [](R r) { return NullUnless(r.recorded, r.totals.failures); }},
      {"unmatched_frees", [](R r) { return NullUnless(r.recorded, r.totals.unmatched_frees); }},
  };
}

std::vector<SqlColumn<History::TimedLoss>> LossColumns() {
  using R = const History::TimedLoss&;
  return {
      {"time_ns", [](R r) { return r.time_ns; }},
      {"cpu", [](R r) { return NullUnless(r.loss.cpu != kUnknownCpu, r.loss.cpu); }},
      {"events", [](R r) { return r.loss.count; }},
  };
}

std::vector<SqlColumn<SqlNotice>> NoticeColumns() {
  using R = const SqlNotice&;
  return {
      {"kind", [](R r) { return r.kind; }},
      {"warning", [](R r) { return IsWarning(r); }},
      {"message", [](R r) { return r.message; }},
      {"snapshot_id", [](R r) { return r.snapshot_id; }},
  };
}

}  // namespace

SqlNotices::SqlNotices(SqlOutput& output) : table_(output, "notices", 0, NoticeColumns()) {}

void SqlNotices::Add(const std::vector<Notice>& notices, std::optional<uint64_t> snapshot_id) {
  for (const Notice& notice : notices) table_.Add({notice, snapshot_id});
}

void WriteSqlCapture(Replay& replay, const LifetimeTotals& totals, const std::string& filtered_by,
                     SqlOutput& output) {
  const Capture& capture = replay.capture();
  SqlTable losses(output, "losses", 0, LossColumns());
  for (const History::TimedLoss& loss : capture.history().losses()) losses.Add(loss);

  SqlTable kinds(output, "kinds", 0, KindColumns());
  for (const KindInfo& info : kKinds) {
    kinds.Add(
        {info, totals[info.kind], replay.Recorded(info.kind), RecordingDoubts(replay, info.kind)});
  }

  SqlTable(output, "captures", 0, CaptureColumns())
      .Add({capture, replay.target(), capture.facts().recording,
            HasMadeUpEvents(capture) ? std::nullopt : replay.time_span(), filtered_by});
}

}  // namespace kmem
