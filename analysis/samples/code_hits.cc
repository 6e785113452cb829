#include "kmem/analysis/samples/code_hits.h"

#include <algorithm>
#include <map>

#include "kmem/analysis/samples/mem_samples.h"

namespace kmem {
namespace {

class CodePathObserver : public LifetimeObserver {
 public:
  explicit CodePathObserver(Replay& replay) : replay_(replay) {}

  void OnEvent(const Batch& batch, const Event& event) override {
    const Schema* schema = replay_.capture().schemas().Find(batch.shapes[event.shape].schema);
    if (schema == nullptr || schema->is_tracepoint) return;
    const MemSample sample = ReadSample(batch, event, *schema);
    if (sample.ip) ++samples_[SampleStack(sample, batch, event, replay_.catalog())];
  }

  std::vector<CodePath> Paths(const Ledger& ledger) const {
    std::vector<CodePath> paths;
    for (const EntryId id : ledger.ids()) {
      const Amounts amounts = ledger.amounts(id);
      if (amounts.allocations == 0) continue;
      CodePath& path = paths.emplace_back(CodePath{StepsOf(ledger.key(id).stack)});
      path.steps.push_back({ledger.origin(id).site});
      path.hits.allocations[ledger.origin(id).kind] = amounts;
    }
    for (const auto& [stack, count] : samples_) {
      paths.push_back({StepsOf(stack), {.samples = count}});
      paths.back().steps.front().kind = PathStep::Kind::kSampled;
    }
    return paths;
  }

 private:
  std::vector<PathStep> StepsOf(StackId stack) const {
    std::vector<PathStep> steps;
    bool in_user = false;
    for (const SiteId site : replay_.catalog().stack(stack)) {
      const bool enters = !in_user && replay_.catalog().site(site).user;
      in_user = in_user || enters;
      steps.push_back({site, enters ? PathStep::Kind::kUserEntry : PathStep::Kind::kAfterCall});
    }
    return steps;
  }

  Replay& replay_;
  std::map<StackId, uint64_t> samples_;
};

}  // namespace

bool CodeHits::empty() const {
  const auto none = [](const Amounts& amounts) { return amounts.allocations == 0; };
  return samples == 0 && std::all_of(allocations.values.begin(), allocations.values.end(), none);
}

void CodeHits::Add(const CodeHits& more) {
  for (const KindInfo& info : kKinds) allocations[info.kind].Add(more.allocations[info.kind]);
  samples += more.samples;
}

std::vector<CodePath> CollectCodePaths(Replay& replay) {
  bool has_samples = false;
  for (const Schema& schema : replay.capture().schemas().all()) {
    has_samples = has_samples || !schema.is_tracepoint;
  }
  CodePathObserver observer(replay);
  return observer.Paths(
      replay.Run({&observer}, {.details = {.stack = true}, .every_event = has_samples}).ledger);
}

}  // namespace kmem
