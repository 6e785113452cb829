#include "kmem/cli/redact/time_cut.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/lifetimes/outstanding_keeper.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

class CarriedCollector : public Sink {
 public:
  explicit CarriedCollector(TimeCut& cut) : cut_(cut) {}

  void SetFacts(const Facts& facts) override { carried_ = facts.recording.carried; }
  void AddCarried(const Batch& batch) override { cut_.carried.push_back(batch); }
  const std::optional<Carried>& carried() const { return carried_; }

 private:
  TimeCut& cut_;
  std::optional<Carried> carried_;
};

// Plays the earlier events to a keeper, and then tells it that a new segment begins. It gets no
// history, because the original's still names the tasks and modules of what it gives back.
void CarryOutstanding(Capture& capture, uint64_t since_ns, TimeCut& cut) {
  CarriedCollector collector(cut);
  OutstandingKeeper keeper(collector, SIZE_MAX);  // It need never thin them.
  Facts facts = capture.facts();
  facts.recording.start_ns = since_ns;
  facts.recording.segment = 0;
  keeper.SetFacts(facts);
  if (capture.page_layout()) keeper.SetPageLayout(*capture.page_layout());
  keeper.AddSchemas(capture.schemas().all());
  const uint64_t first_ns = cut.range.first_ns;
  const Capture::BatchVisitor add = [&](const Batch& batch, const Batch* /*next*/) {
    if (batch.events.back().time_ns < first_ns) return keeper.AddEvents(batch);
    Batch earlier = batch;
    std::erase_if(earlier.events, [&](const Event& event) { return event.time_ns >= first_ns; });
    if (!earlier.events.empty()) keeper.AddEvents(earlier);
  };
  capture.ForEachCarriedBatch(add);
  capture.ForEachBatch(add, {0, first_ns - 1});
  facts.recording.segment = 1;
  keeper.SetFacts(facts);
  keeper.AddHistory({});

  Carried carried = collector.carried().value_or(Carried());
  for (const History::TimedLoss& loss : capture.history().losses()) {
    carried.lost |= loss.time_ns < first_ns;
  }
  cut.facts.recording.carried = carried;
}

}  // namespace

TimeCut CutByTime(Capture& capture, TimeRange range) {
  TimeCut cut{.facts = capture.facts()};
  if (range.first_ns == 0 && range.last_ns == UINT64_MAX) return cut;
  const std::optional<TimeRange> span = capture.time_span();
  if (!span) throw Error(capture.name() + ": has no times to cut by; leave out --time");
  if (range.first_ns > span->last_ns || range.last_ns < span->first_ns) {
    throw Error(fmt::format(
        "{}: --time lies outside it; give times on its clock, which runs from {} to {} s",
        capture.name(), FormatSeconds(span->first_ns), FormatSeconds(span->last_ns)));
  }
  Recording& recording = cut.facts.recording;
  if (range.last_ns < span->last_ns) {
    recording.end_ns = cut.range.last_ns = range.last_ns;
    if (recording.grace_start_ns > range.last_ns) recording.grace_start_ns.reset();
  }
  if (range.first_ns > span->first_ns) {
    recording.start_ns = cut.range.first_ns = range.first_ns;
    if (!capture.schemas().all().empty()) CarryOutstanding(capture, span->first_ns, cut);
  }
  // An imported capture knows its ends only by its events, and the piece may have none.
  recording.start_ns = recording.start_ns.value_or(span->first_ns);
  recording.end_ns = recording.end_ns.value_or(span->last_ns);
  return cut;
}

}  // namespace kmem
