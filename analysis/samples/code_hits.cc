#include "kmem/analysis/samples/code_hits.h"

#include <map>

#include "kmem/analysis/samples/mem_samples.h"

namespace kmem {
namespace {

class CodePathObserver : public LifetimeObserver {
 public:
  explicit CodePathObserver(Replay& replay) : replay_(replay) {}

  void OnAllocate(const Allocation& allocation, const Origin& origin) override {
    CodeHits& hits = allocations_[{origin.site, allocation.stack}];
    const bool is_slab = origin.allocator() == Allocator::kSlab;
    ++(is_slab ? hits.slab_hits : hits.page_hits);
    (is_slab ? hits.slab_bytes : hits.page_bytes) += origin.bytes_allocated;
  }

  void OnEvent(const Batch& batch, const Event& event) override {
    const Schema* schema = replay_.capture().schemas().Find(batch.shapes[event.shape].schema);
    if (schema == nullptr || schema->is_tracepoint) return;
    const MemSample sample = ReadSample(batch, event, *schema);
    if (sample.ip) ++samples_[SampleStack(sample, batch, event, replay_.catalog())];
  }

  std::vector<CodePath> Paths() const {
    std::vector<CodePath> paths;
    for (const auto& [where, hits] : allocations_) {
      paths.push_back({StepsOf(where.second), hits});
      paths.back().steps.push_back({where.first});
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
  std::map<std::pair<SiteId, StackId>, CodeHits> allocations_;
  std::map<StackId, uint64_t> samples_;
};

}  // namespace

void CodeHits::Add(const CodeHits& more) {
  slab_hits += more.slab_hits;
  slab_bytes += more.slab_bytes;
  page_hits += more.page_hits;
  page_bytes += more.page_bytes;
  samples += more.samples;
}

std::vector<CodePath> CollectCodePaths(Replay& replay) {
  bool has_samples = false;
  for (const Schema& schema : replay.capture().schemas().all()) {
    has_samples = has_samples || !schema.is_tracepoint;
  }
  CodePathObserver observer(replay);
  replay.Run({&observer}, {.stacks = true, .every_event = has_samples});
  return observer.Paths();
}

}  // namespace kmem
