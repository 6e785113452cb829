#include "kmem/analysis/views/timeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <map>

#include "kmem/analysis/views/grouping.h"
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

  void Add(uint64_t key, uint64_t bytes, uint64_t time_ns) {
    Held& held = Touch(key);
    held.bytes += bytes;
    ++held.objects;
    level_ += bytes;
    if (level_ <= peak_) return;
    peak_ = level_;
    peak_time_ns_ = time_ns;
    ++peak_number_;
  }

  void Remove(uint64_t key, Portion portion) {
    Held& held = Touch(key);
    held.bytes -= portion.bytes;
    held.objects -= portion.last ? 1 : 0;
    level_ -= portion.bytes;
  }

  // Calls visit(key, at the peak, now) for each key, also if it holds nothing.
  template <typename Visit>
  void ForEachHolder(Visit visit) const {
    const auto show = [&](uint64_t key, const Holder& holder) {
      visit(key, holder.saved_for == peak_number_ ? holder.saved : holder.now, holder.now);
    };
    for (size_t key = 0; key < by_small_key_.size(); ++key) show(key, by_small_key_[key]);
    for (const auto& [key, holder] : holders_) show(key, holder);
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

  Held& Touch(uint64_t key) {
    const bool small = key <= UINT32_MAX;
    if (small && key >= by_small_key_.size()) by_small_key_.resize(static_cast<size_t>(key) + 1);
    Holder& holder = small ? by_small_key_[static_cast<size_t>(key)] : holders_[key];
    if (holder.saved_for != peak_number_) {
      holder.saved = holder.now;
      holder.saved_for = peak_number_;
    }
    return holder.now;
  }

  std::vector<Holder> by_small_key_;  // Most keys are an origin alone, and those are dense.
  boost::unordered_flat_map<uint64_t, Holder> holders_;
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
    const std::optional<TimeRange> span = replay.time_span();
    has_span_ = span.has_value();
    series_ = EmptyTimeline(span.value_or(TimeRange{0, 0}), options);
  }

  LifetimeOptions needs() const override {
    return {.slab = options_.slab,
            .page = options_.page,
            .tasks = options_.by == GroupBy::kTask,
            .stacks = options_.by == GroupBy::kStack};
  }

  void OnAllocate(const Allocation& allocation, const Origin& origin) override {
    TimelinePoint::Level& level = LevelAt(allocation.time_ns, origin.allocator());
    PeakTracker& tracker = trackers_[static_cast<size_t>(origin.allocator())];
    tracker.Add(KeyOf(allocation), origin.bytes_allocated, allocation.time_ns);
    level.allocated += origin.bytes_allocated;
    level.outstanding = tracker.level();
    level.peak = std::max(level.peak, level.outstanding);
  }

  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) override {
    TimelinePoint::Level& level = LevelAt(free.time_ns, origin.allocator());
    PeakTracker& tracker = trackers_[static_cast<size_t>(origin.allocator())];
    tracker.Remove(KeyOf(allocation), portion);
    level.freed += portion.bytes;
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

  Report MakeReport(const LifetimeTotals& /*totals*/) override {
    std::vector<Allocator> shown;
    if (options_.slab) shown.push_back(Allocator::kSlab);
    if (options_.page) shown.push_back(Allocator::kPage);
    Report report;
    report.tables.push_back(SeriesTable(shown));
    for (const Allocator allocator : shown) {
      report.tables.push_back(Peak(allocator));
      AddHolders(allocator, report);
      NoteUnseenFrees(replay_, allocator, report.notices);
    }
    NoteUnrecorded(replay_, needs(), report.notices);
    return report;
  }

 private:
  static void CarryOver(const TimelinePoint& from, TimelinePoint& to) {
    to.slab.outstanding = to.slab.peak = from.slab.outstanding;
    to.page.outstanding = to.page.peak = from.page.outstanding;
  }

  // An event that came late counts in the interval that the replay has reached.
  TimelinePoint::Level& LevelAt(uint64_t time_ns, Allocator allocator) {
    while (time_ns > series_[current_].time.last_ns && current_ + 1 < series_.size()) {
      CarryOver(series_[current_], series_[current_ + 1]);
      ++current_;
    }
    return allocator == Allocator::kSlab ? series_[current_].slab : series_[current_].page;
  }

  uint64_t KeyOf(const Allocation& allocation) const {
    uint64_t detail = 0;
    if (options_.by == GroupBy::kStack) detail = allocation.stack;
    if (options_.by == GroupBy::kTask) detail = allocation.task;
    return detail << 32 | allocation.origin;
  }

  const PeakTracker& tracker(Allocator allocator) const {
    return trackers_[static_cast<size_t>(allocator)];
  }
  Value Bytes(Allocator allocator, uint64_t bytes) const {
    if (!replay_.Recorded(allocator)) return {};
    return BytesCell(replay_.capture().facts().target, allocator, bytes);
  }
  // Text leaves out an allocator that was not recorded.
  std::string TitleFor(Allocator allocator, const char* slab, const char* page) const {
    if (!replay_.Recorded(allocator)) return "";
    return allocator == Allocator::kSlab ? slab : page;
  }

  Table SeriesTable(const std::vector<Allocator>& shown) const {
    Table table{
        .path = "points",
        .title = "Outstanding bytes over time",
        .columns = {{"first_ns", "", Unit::kTime}, {"last_ns", "Until", Unit::kTime}},
        .note = "# is what is outstanding at the interval's end, and - the most within it."};
    for (const Allocator allocator : shown) {
      const std::string key = AllocatorKey(allocator);
      table.columns.insert(
          table.columns.end(),
          {{key + "_bytes_outstanding", TitleFor(allocator, "Slab", "Pages"), Unit::kBytes},
           {key + "_bytes_peak", "", Unit::kBytes},
           {key + "_bytes_allocated", TitleFor(allocator, "Allocated", "Allocated"), Unit::kBytes},
           {key + "_bytes_freed", "", Unit::kBytes},
           {"", TitleFor(allocator, "Slab level", "Page level")}});
    }
    table.columns.insert(table.columns.end(),
                         {{"loss", ""}, {"", replay_.capture().has_loss() ? "Events" : ""}});
    for (const TimelinePoint& point : Series()) {
      std::vector<Value> row = {point.time.first_ns, point.time.last_ns};
      for (const Allocator allocator : shown) {
        const TimelinePoint::Level& level = allocator == Allocator::kSlab ? point.slab : point.page;
        row.insert(row.end(), {Bytes(allocator, level.outstanding), Bytes(allocator, level.peak),
                               Bytes(allocator, level.allocated), Bytes(allocator, level.freed),
                               TimelineBar(level, tracker(allocator).peak())});
      }
      row.insert(row.end(), {point.loss, point.loss ? "lost" : ""});
      table.rows.push_back(std::move(row));
    }
    return table;
  }

  Table Peak(Allocator allocator) const {
    Table table{.path = fmt::format("{}.peak", AllocatorKey(allocator)),
                .title = TitleFor(allocator, "Slab peak", "Page peak"),
                .form = Table::Form::kRecord};
    const Doubts doubts = RecordingDoubts(replay_, allocator);
    table.AddField({"bytes", "Outstanding", Unit::kBytes},
                   Bytes(allocator, tracker(allocator).peak()));
    table.AddField({"time_ns", "First reached at", Unit::kTime}, tracker(allocator).peak_time_ns());
    table.AddField({"bytes_at_end", "At the end", Unit::kBytes},
                   Bytes(allocator, tracker(allocator).level()));
    table.AddField({"trust", "Trust"}, doubts.Trust());
    table.AddField({"doubts", ""}, doubts.Keys());
    if (!doubts.Text().empty()) table.AddField({"", "Doubts"}, doubts.Text());
    return table;
  }

  void AddHolders(Allocator allocator, Report& report) const {
    struct Share {
      PeakTracker::Held at_peak;
      uint64_t bytes_at_end = 0;
    };
    const Catalog& catalog = replay_.catalog();
    std::map<Group, Share> shares;
    tracker(allocator).ForEachHolder([&](uint64_t key, const auto& at_peak, const auto& now) {
      if (at_peak.objects == 0 && now.objects == 0) return;
      const auto detail = static_cast<uint32_t>(key >> 32);
      Share& share =
          shares[GroupOf(catalog, options_.by, static_cast<OriginId>(key), detail, detail)];
      share.at_peak.bytes += at_peak.bytes;
      share.at_peak.objects += at_peak.objects;
      share.bytes_at_end += now.bytes;
    });
    std::vector<std::pair<Group, Share>> rows(shares.begin(), shares.end());
    std::erase_if(rows, [](const auto& row) { return row.second.at_peak.objects == 0; });
    std::stable_sort(rows.begin(), rows.end(), [](const auto& a, const auto& b) {
      return a.second.at_peak.bytes > b.second.at_peak.bytes;
    });

    Table table{.path = fmt::format("{}.holders", AllocatorKey(allocator)),
                .title = TitleFor(allocator, "Who held the slab peak", "Who held the page peak"),
                .columns = {{"bytes", "At the peak", Unit::kBytes},
                            {"percent", "Share", Unit::kPercent},
                            {"objects", allocator == Allocator::kSlab ? "Objects" : "Blocks"},
                            {"bytes_at_end", "At the end", Unit::kBytes}},
                .text_rows = options_.text_rows};
    AddGroupColumns(table.columns, options_.by, allocator);
    std::vector<StackId> stacks;
    for (const auto& [group, share] : rows) {
      table.rows.push_back({Bytes(allocator, share.at_peak.bytes),
                            Percent(share.at_peak.bytes, tracker(allocator).peak()),
                            share.at_peak.objects, Bytes(allocator, share.bytes_at_end)});
      AddGroupCells(table.rows.back(), catalog, options_.by, allocator, group);
      if (stacks.size() < kPeakStacksShown) stacks.push_back(group.stack);
    }
    report.tables.push_back(std::move(table));
    if (options_.by == GroupBy::kStack && !stacks.empty()) {
      report.tables.push_back(StacksTable(catalog, stacks, "The stacks of the first rows"));
    }
  }

  Replay& replay_;
  TimelineOptions options_;
  bool has_span_ = false;
  std::vector<TimelinePoint> series_;  // Never empty.
  size_t current_ = 0;
  std::array<PeakTracker, 2> trackers_;
};

}  // namespace

std::unique_ptr<TimelineAnalysis> MakeTimelineAnalysis(Replay& replay,
                                                       const TimelineOptions& options) {
  return std::make_unique<TimelineObserver>(replay, options);
}

Report MakeTimelineReport(Replay& replay, const TimelineOptions& options) {
  TimelineObserver analysis(replay, options);
  return RunAnalysis(replay, analysis);
}

}  // namespace kmem
