#include "kmem/writer/live/bpf/bpf_lane.h"

#include <algorithm>
#include <atomic>

namespace kmem {

// The copy comes first, so that all records before it are in the ring's part of the round.
void BpfLane::BeginRound() {
  unsent_.head = __atomic_load_n(&gathering_->head, __ATOMIC_ACQUIRE);
  std::copy_n(gathering_->briefs, unsent_.head & kBpfGatheredMask, unsent_.briefs);
  std::atomic_thread_fence(std::memory_order_acquire);
  const uint64_t after = __atomic_load_n(&gathering_->head, __ATOMIC_ACQUIRE);
  if ((after ^ unsent_.head) > kBpfGatheredMask) unsent_.head = 0;  // They have been sent.
  ring_->Refresh();
  Find();
}

// False if all of its records have been taken.
bool BpfLane::Enter(const BpfGathered& run) {
  next_head_ = std::max<uint64_t>(next_head_, run.head & ~uint64_t{kBpfGatheredMask});
  if (next_head_ >= run.head) return false;
  run_head_ = run.head;
  const BpfBrief& first = run.briefs[next_head_ & kBpfGatheredMask];
  record_ = {reinterpret_cast<const uint64_t*>(&first), kBriefWords};
  return true;
}

void BpfLane::Find() {
  run_head_ = 0;
  for (; !(in_ring_ = ring_->Front()).empty(); ring_->Pop(in_ring_)) {
    record_ = in_ring_;
    if ((in_ring_.front() & kBpfIsGathered) == 0) return;
    if (Enter(*reinterpret_cast<const BpfGathered*>(in_ring_.data()))) return;
  }
  if (!Enter(unsent_)) record_ = {};
}

}  // namespace kmem
