#include "kmem/analysis/views/timeline.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/rollup.h"
#include "kmem/analysis/views/trust.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kTimelineBarWidth = 20;
constexpr size_t kPeakStacksShown = 3;

// Finds who held the peak in one pass. Copying all holders at each new peak would take time for
// every one of them; instead each saves its own figures when it first changes after a peak.
class PeakTracker {
 public:
  struct Held {
    uint64_t bytes = 0;
    uint64_t objects = 0;
  };

  void Add(EntryId key, uint64_t bytes, uint64_t objects, uint64_t time_ns) {
    Held& held = Touch(key);
    held.bytes += bytes;
    held.objects += objects;
    level_ += bytes;
    if (level_ <= peak_) return;
    peak_ = level_;
    peak_time_ns_ = time_ns;
    ++peak_number_;
  }

  void Remove(EntryId key, uint64_t bytes, uint64_t objects) {
    Held& held = Touch(key);
    held.bytes -= bytes;
    held.objects -= objects;
    level_ -= bytes;
  }

  Held AtPeak(EntryId key) const {
    const Holder holder = holders_[key];
    return holder.saved_for == peak_number_ ? holder.saved : holder.now;
  }

  uint64_t level() const { return level_; }
  uint64_t peak() const { return peak_; }
  std::optional<uint64_t> peak_time_ns() const { return peak_time_ns_; }

 private:
  struct Holder {
    Held now;
    Held saved;
    uint64_t saved_for = 0;
  };

  Held& Touch(EntryId key) {
    Holder& holder = holders_[key];
    if (holder.saved_for != peak_number_) {
      holder.saved = holder.now;
      holder.saved_for = peak_number_;
    }
    return holder.now;
  }

  ById<EntryId, Holder> holders_;
  uint64_t level_ = 0;
  uint64_t peak_ = 0;
  uint64_t peak_number_ = 0;
  std::optional<uint64_t> peak_time_ns_;
};

std::vector<TimelinePoint> EmptyTimeline(TimeRange span, const TimelineOptions& options) {
  const uint64_t length_ns = span.last_ns - span.first_ns;
  const uint64_t points = std::clamp<uint64_t>(options.points, 1, kMostTimelinePoints);
  // The last interval also takes the span's last instant, so that a round span divides evenly.
  const auto divide_up = [](uint64_t a, uint64_t b) { return a == 0 ? 1 : (a - 1) / b + 1; };
  const uint64_t step_ns =
      std::max<uint64_t>(options.interval_ns.value_or(divide_up(length_ns, points)), 1);
  const uint64_t count = divide_up(length_ns, step_ns);
  if (count > kMostTimelinePoints || options.points > kMostTimelinePoints) {
    throw UsageError(fmt::format(
        "a timeline has at most {} intervals; use fewer --points, a longer --interval, or --time",
        kMostTimelinePoints));
  }
  std::vector<TimelinePoint> series(static_cast<size_t>(count));
  uint64_t first_ns = span.first_ns;
  for (TimelinePoint& point : series) {
    point.time = {first_ns, first_ns + step_ns - 1};
    first_ns += step_ns;
  }
  series.back().time.last_ns = span.last_ns;
  return series;
}

// '#' for what is outstanding at the interval's end, and '-' up to the most within it.
std::string TimelineBar(const TimelinePoint::Level& level, uint64_t peak) {
  const auto width = [peak](uint64_t bytes) -> size_t {
    if (bytes == 0 || bytes > peak) return 0;
    const double share = static_cast<double>(bytes) / static_cast<double>(peak);
    return std::max<size_t>(1, static_cast<size_t>(share * kTimelineBarWidth));
  };
  std::string bar(width(level.outstanding), '#');
  bar.resize(std::max(bar.size(), width(level.peak)), '-');
  return bar;
}

class TimelineObserver : public TimelineAnalysis {
 public:
  TimelineObserver(Replay& replay, const TimelineOptions& options)
      : replay_(replay), options_(options) {
    options_.kinds = replay.Shown(options.kinds);
    const std::optional<TimeRange> span = replay.time_span();
    has_span_ = span.has_value();
    series_ = EmptyTimeline(span.value_or(TimeRange{0, 0}), options);
  }

  LifetimeOptions needs() const override {
    return {.kinds = options_.kinds, .details = DetailsOf(options_.by), .carried = true};
  }

  void OnAllocate(const Allocation& allocation, const Origin& origin) override {
    TimelinePoint::Level& level = LevelAt(allocation.time_ns, origin.kind);
    PeakTracker& tracker = trackers_[origin.kind];
    const uint64_t bytes = origin.bytes_allocated << origin.weight_bits;
    // What was carried is there from the start.
    const uint64_t first_ns = series_.front().time.first_ns;
    tracker.Add(allocation.entry, bytes, origin.weight(), std::max(allocation.time_ns, first_ns));
    if (allocation.time_ns >= first_ns) level.allocated += bytes;
    level.outstanding = tracker.level();
    level.peak = std::max(level.peak, level.outstanding);
  }

  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) override {
    TimelinePoint::Level& level = LevelAt(free.time_ns, origin.kind);
    PeakTracker& tracker = trackers_[origin.kind];
    const uint64_t bytes = portion.bytes << origin.weight_bits;
    tracker.Remove(allocation.entry, bytes, portion.last ? origin.weight() : 0);
    level.freed += bytes;
    level.outstanding = tracker.level();
  }

  std::vector<TimelinePoint> Series() const override {
    if (!has_span_) return {};
    std::vector<TimelinePoint> series = series_;
    for (size_t i = current_ + 1; i < series.size(); ++i) CarryOver(series[i - 1], series[i]);
    for (const History::TimedLoss& loss : replay_.capture().history().losses()) {
      const auto point = std::partition_point(series.begin(), series.end(), [&](const auto& at) {
        return at.time.last_ns < loss.time_ns;
      });
      if (point != series.end() && point->time.Contains(loss.time_ns)) point->loss = true;
    }
    return series;
  }

  Report MakeReport(const LifetimeTotals& totals) override {
    Report report{.tables = {SeriesTable(options_.kinds.List())}};
    for (const Grouping& grouping :
         Grouping::OfTables(options_.by, options_.kinds, replay_.catalog(), replay_.target())) {
      for (const Kind kind : grouping.kinds().List()) {
        report.tables.push_back(Peak(kind));
        NoteUnseenFrees(replay_, kind, report.notices);
      }
      AddHolders(totals.ledger, grouping, report);
    }
    NoteUnrecorded(replay_, options_.kinds, report.notices);
    return report;
  }

 private:
  static void CarryOver(const TimelinePoint& from, TimelinePoint& to) {
    for (const KindInfo& info : kKinds) {
      TimelinePoint::Level& level = to.levels[info.kind];
      level.outstanding = level.peak = from.levels[info.kind].outstanding;
    }
  }

  // An event that came late counts in the interval that the replay has reached.
  TimelinePoint::Level& LevelAt(uint64_t time_ns, Kind kind) {
    while (time_ns > series_[current_].time.last_ns && current_ + 1 < series_.size()) {
      CarryOver(series_[current_], series_[current_ + 1]);
      ++current_;
    }
    return series_[current_].levels[kind];
  }

  Value Bytes(Kind kind, uint64_t bytes) const {
    return replay_.Recorded(kind) ? BytesCell(replay_.target(), kind, bytes) : Value();
  }
  // Text leaves out a kind that was not recorded.
  std::string TitleFor(Kind kind, const std::string& title) const {
    return replay_.Recorded(kind) ? title : "";
  }

  Table SeriesTable(const std::vector<Kind>& shown) const {
    Table table{
        .path = "points",
        .title = "Outstanding bytes over time",
        .columns = {{"first_ns", "", Unit::kTime}, {"last_ns", "Until", Unit::kTime}},
        .note = "# is what is outstanding at the interval's end, and - the most within it."};
    for (const Kind kind : shown) {
      const std::string key = InfoOf(kind).key;
      table.columns.insert(
          table.columns.end(),
          {{key + "_bytes_outstanding", TitleFor(kind, InfoOf(kind).title), Unit::kBytes},
           {key + "_bytes_peak", "", Unit::kBytes},
           {key + "_bytes_allocated", TitleFor(kind, "Allocated"), Unit::kBytes},
           {key + "_bytes_freed", "", Unit::kBytes},
           {"", TitleFor(kind, fmt::format("{} level", InfoOf(kind).adjective))}});
    }
    table.columns.insert(table.columns.end(),
                         {{"loss", ""}, {"", replay_.capture().has_loss() ? "Events" : ""}});
    for (const TimelinePoint& point : Series()) {
      std::vector<Value> row = {point.time.first_ns, point.time.last_ns};
      for (const Kind kind : shown) {
        const TimelinePoint::Level& level = point.levels[kind];
        row.insert(row.end(), {Bytes(kind, level.outstanding), Bytes(kind, level.peak),
                               Bytes(kind, level.allocated), Bytes(kind, level.freed),
                               TimelineBar(level, trackers_[kind].peak())});
      }
      row.insert(row.end(), {point.loss, point.loss ? "lost" : ""});
      table.rows.push_back(std::move(row));
    }
    return table;
  }

  Table Peak(Kind kind) const {
    Table table{.path = fmt::format("{}.peak", InfoOf(kind).key),
                .title = TitleFor(kind, fmt::format("{} peak", InfoOf(kind).adjective)),
                .form = Table::Form::kRecord};
    const Doubts doubts = RecordingDoubts(replay_, kind);
    table.AddField({"bytes", "Outstanding", Unit::kBytes}, Bytes(kind, trackers_[kind].peak()));
    table.AddField({"time_ns", "First reached at", Unit::kTime}, trackers_[kind].peak_time_ns());
    table.AddField({"bytes_at_end", "At the end", Unit::kBytes},
                   Bytes(kind, trackers_[kind].level()));
    table.AddField({"trust", "Trust"}, doubts.Trust());
    table.AddField({"doubts", ""}, doubts.Keys());
    if (!doubts.Text().empty()) table.AddField({"", "Doubts"}, doubts.Text());
    return table;
  }

  void AddHolders(const Ledger& ledger, const Grouping& grouping, Report& report) const {
    struct Holder : RollupRow {
      PeakTracker::Held at_peak;
      uint64_t peak = 0;  // Of its kind.
      std::optional<uint64_t> error;
    };
    const std::optional<Kind>& kind = grouping.only_kind();
    std::vector<Holder> rows;
    for (RollupRow& sum : Rollup(ledger, grouping)) {
      const PeakTracker& tracker = trackers_[sum.key.kind];
      Holder row{std::move(sum), {}, tracker.peak()};
      for (const EntryId id : row.entries) {
        row.at_peak.bytes += tracker.AtPeak(id).bytes;
        row.at_peak.objects += tracker.AtPeak(id).objects;
      }
      if (ledger.has_estimates()) row.error = ledger.ErrorOf(row.entries, Measure::kOutstanding);
      // In `rows` the amounts add up to the totals, so it keeps all.
      if (row.at_peak.objects != 0 || !kind) rows.push_back(std::move(row));
    }
    SortLargestFirst(rows, [](const Holder& row) { return row.at_peak.bytes; });

    Table table{.path = "rows",
                .title = "Who held each peak, by " + grouping.Names(),
                .columns = {{"bytes", "At the peak", Unit::kBytes},
                            {"percent", "Share", Unit::kPercent},
                            {"objects", kind ? InfoOf(*kind).count_title : "Count"},
                            {"bytes_at_end", "At the end", Unit::kBytes}},
                .text_rows = options_.text_rows};
    if (ledger.has_estimates()) table.columns.push_back(kErrorColumn);
    if (kind) {
      table.path = fmt::format("{}.holders", InfoOf(*kind).key);
      table.title = TitleFor(*kind, fmt::format("Who held the {} peak", InfoOf(*kind).key));
    } else {
      table.columns.insert(table.columns.end(),
                           {{"bytes_allocated", ""}, {"bytes_outstanding", ""}});
    }
    grouping.AddColumns(table.columns);
    Table stacks = grouping.StacksTable(FirstKeys(rows, kPeakStacksShown));
    table.StreamRows(std::move(rows), [grouping](const Holder& row, TableRow& cells) {
      const auto bytes = [&](uint64_t n) { return BytesCell(grouping.target(), row.key.kind, n); };
      const Value at_end = bytes(row.amounts.bytes_outstanding);
      cells = {bytes(row.at_peak.bytes), Percent(row.at_peak.bytes, row.peak), row.at_peak.objects,
               at_end};
      if (row.error) cells.emplace_back(*row.error);
      if (!grouping.only_kind())
        cells.insert(cells.end(), {bytes(row.amounts.bytes_allocated), at_end});
      grouping.AddCells(cells, row.key);
    });
    report.tables.push_back(std::move(table));
    report.tables.push_back(std::move(stacks));
  }

  Replay& replay_;
  TimelineOptions options_;
  bool has_span_ = false;
  std::vector<TimelinePoint> series_;  // Never empty.
  size_t current_ = 0;
  PerKind<PeakTracker> trackers_;
};

}  // namespace

std::unique_ptr<TimelineAnalysis> MakeTimelineAnalysis(Replay& replay,
                                                       const TimelineOptions& options) {
  return std::make_unique<TimelineObserver>(replay, options);
}

Report MakeTimelineReport(Replay& replay, const TimelineOptions& options) {
  return TimelineObserver(replay, options).Run(replay);
}

}  // namespace kmem
