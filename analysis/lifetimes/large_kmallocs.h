#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <boost/unordered/unordered_flat_set.hpp>
#include <cstdint>
#include <optional>
#include <vector>

#include "kmem/analysis/lifetimes/shape_plan.h"

namespace kmem {

// Since Linux 6.11 a kmalloc that bypasses the slabs fires in the allocator and again in its
// caller. Only the second names the caller, so this looks ahead to tell the engine which to skip.
// It looks only as far as it must, which on such a kernel is a few events.
class LargeKmallocs {
 public:
  explicit LargeKmallocs(ShapePlanner& planner) : planner_(planner) {}

  // Around the engine's work on each batch. Of a pair whose second report lies beyond `next`, the
  // first is past skipping, so the second is skipped. `in_part` says that the engine will pass over
  // some events, which may be halves of pairs all the same.
  void BeginBatch(const Batch& batch, const Batch* next, bool in_part);
  void EndBatch();

  // Ask for each large kmalloc of the batch, in order.
  bool IsRepeat(const Event& event, uint64_t pointer);

 private:
  // Events are known by their position in the replay.
  struct Report {
    uint64_t position = 0;
    Task task;
    uint64_t call_site = 0;
    uint64_t bytes = 0;
  };
  struct Question {
    uint64_t position = 0;
    uint64_t pointer = 0;
  };
  enum Interest : uint8_t { kNone, kFree, kLarge };

  bool CanAnswer(const Question& question) const;
  // Moves the cursor through `batch`, which starts at `first`, until the question has an answer.
  void Scan(const Batch& batch, uint64_t first, const Question& question);
  void Classify(const Batch& batch);
  void Pair(uint64_t pointer, const Report& report, uint64_t first_unapplied);

  ShapePlanner& planner_;
  const Batch* batch_ = nullptr;
  const Batch* next_ = nullptr;
  uint64_t first_ = 0;                                    // Of batch_.
  uint64_t cursor_ = 0;                                   // The first event not yet looked at.
  boost::unordered_flat_map<uint64_t, Report> unpaired_;  // By pointer.
  boost::unordered_flat_set<uint64_t> repeats_;

  // By shape, for the batch that starts at `classified_`.
  std::optional<uint64_t> classified_;
  std::vector<Interest> interests_;
  std::vector<uint64_t> fixed_pointers_;  // Where a writer kept `ptr` in the shape; else 0.
};

}  // namespace kmem
