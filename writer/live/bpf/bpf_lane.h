#pragma once

#include <cstdint>
#include <span>

#include "kmem/writer/live/bpf/bpf_ring.h"
#include "kmem/writer/live/bpf/layout.h"

namespace kmem {

// One CPU's records, singly and each once: those of its ring, and then the brief ones that are
// still gathering. See kernel/send.h.
class BpfLane {
 public:
  BpfLane(BpfRing& ring, const BpfGathered& gathering) : ring_(&ring), gathering_(&gathering) {}

  // A round has what was there when it began. What it does not get to comes again in the next.
  void BeginRound();
  void EndRound() { ring_->Release(); }

  // A BpfBrief or a BpfFull; empty when the round has no more.
  std::span<const uint64_t> record() const { return record_; }
  void Next() {
    if (next_head_ < run_head_ && ++next_head_ < run_head_) {
      record_ = {record_.data() + kBriefWords, kBriefWords};
      return;
    }
    if (in_ring_.empty()) {
      record_ = {};
      return;
    }
    ring_->Pop(in_ring_);
    Find();
  }

 private:
  static constexpr size_t kBriefWords = sizeof(BpfBrief) / 8;

  void Find();
  bool Enter(const BpfGathered& run);

  BpfRing* ring_;
  const BpfGathered* gathering_;
  std::span<const uint64_t> in_ring_;  // What `record_` is, or is part of.
  std::span<const uint64_t> record_;
  uint64_t run_head_ = 0;   // Of the run that `record_` is in, or 0.
  uint64_t next_head_ = 0;  // A head that counts just the brief records that have been taken.
  BpfGathered unsent_{};
};

}  // namespace kmem
