#include "kmem/cli/export/html_timeline.h"

#include <algorithm>

#include "kmem/cli/export/html_gaps.h"
#include "kmem/cli/export/html_text.h"

namespace kmem {
namespace {

constexpr size_t kMostHtmlGaps = 1000;

std::vector<bool> LossyPoints(const std::vector<TimelinePoint>& points, Capture& capture) {
  std::vector<bool> lossy(points.size());
  for (size_t i = 0; i < points.size(); ++i) lossy[i] = points[i].loss;
  for (const TimeRange& stretch : FindLossStretches(capture)) {
    auto point = std::partition_point(points.begin(), points.end(), [&](const TimelinePoint& one) {
      return one.time.last_ns < stretch.first_ns;
    });
    for (; point != points.end() && point->time.first_ns <= stretch.last_ns; ++point) {
      lossy[static_cast<size_t>(point - points.begin())] = true;
    }
  }
  return lossy;
}

Value HtmlGaps(const std::vector<TimelinePoint>& points, Capture& capture) {
  const TimeRange span{points.front().time.first_ns, points.back().time.last_ns};
  std::vector<EventGap> gaps = FindEventGaps(capture);
  if (gaps.size() > kMostHtmlGaps) {
    gaps = {{span, "Events are missing all through: the file is damaged in many places"}};
  }
  const std::vector<bool> lossy = LossyPoints(points, capture);
  for (size_t i = 0; i < points.size(); ++i) {
    if (!lossy[i]) continue;
    if (i == 0 || !lossy[i - 1]) gaps.push_back({points[i].time, "Events were lost"});
    gaps.back().time.last_ns = points[i].time.last_ns;
  }
  Value::List list;
  for (const auto& [time, why] : gaps) {
    if (time.last_ns < span.first_ns || time.first_ns > span.last_ns) continue;
    list.emplace_back(
        Value::Object{{"from", std::max(time.first_ns, span.first_ns) - span.first_ns},
                      {"to", std::min(time.last_ns, span.last_ns) - span.first_ns},
                      {"why", why}});
  }
  return list;
}

}  // namespace

bool HasCourseOverTime(const Replay& replay) {
  const std::optional<std::string>& source = replay.capture().facts().recording.source;
  const std::optional<TimeRange> span = replay.time_span();
  return source != "stacks" && source != "kmemleak" && span && span->first_ns < span->last_ns;
}

Value HtmlTimeline(const std::vector<TimelinePoint>& points, Replay& replay) {
  if (points.empty() || !HasCourseOverTime(replay)) return {};
  const uint64_t start_ns = points.front().time.first_ns;
  Value::List times;
  for (const TimelinePoint& point : points) times.emplace_back(point.time.last_ns - start_ns);
  Value::Object series;
  for (const KindInfo& info : kKinds) {
    Value::List levels;
    bool used = false;
    for (const TimelinePoint& point : points) {
      const TimelinePoint::Level& level = point.levels[info.kind];
      levels.emplace_back(Value::List{level.outstanding, level.peak, level.allocated, level.freed});
      used |= level.peak != 0;
    }
    if (used) series.emplace_back(info.key, std::move(levels));
  }
  const std::optional<TimeRange> work = replay.work_span();
  const bool has_grace = work && work->last_ns < points.back().time.last_ns;
  return Value::Object{
      {"start", HtmlTime(start_ns)},
      {"work_end", has_grace ? Value(std::max(work->last_ns, start_ns) - start_ns) : Value()},
      {"times", std::move(times)},
      {"gaps", HtmlGaps(points, replay.capture())},
      {"series", std::move(series)}};
}

}  // namespace kmem
