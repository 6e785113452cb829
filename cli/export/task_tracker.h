#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>

#include "kmem/analysis/lifetimes/lifetime.h"

namespace kmem {

// Remembers which task made each outstanding allocation. The engine could, but with a ledger entry
// for each task and stack: a build's thousands of processes would make millions, which never go.
// This takes memory only where one entry has allocations of several tasks outstanding at once.
class TaskTracker {
 public:
  void Begin(const Allocation& allocation, TaskId task) {
    Usual& usual = usual_[allocation.entry];
    if (usual.outstanding == 0) usual.task = task;
    if (usual.task == task) {
      ++usual.outstanding;
    } else {
      others_.emplace(KeyOf(allocation), task);
    }
  }

  // Call it once for each Begin.
  TaskId End(const Allocation& allocation) {
    if (const auto other = others_.find(KeyOf(allocation)); other != others_.end()) {
      const TaskId task = other->second;
      others_.erase(other);
      return task;
    }
    Usual& usual = usual_[allocation.entry];
    --usual.outstanding;
    return usual.task;
  }

 private:
  struct Usual {
    TaskId task = TaskId::kUnknown;
    uint32_t outstanding = 0;
  };
  // The address is not enough: a block that has moved, or lost its first page, keeps its first pfn.
  struct Key {
    uint32_t address_low;  // In halves, so that a slot has no padding.
    uint32_t address_high;
    uint32_t time_low;
    EntryId entry;

    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    size_t operator()(const Key& key) const {
      return static_cast<size_t>(
          MixHash(key.time_low, uint64_t{key.address_high} << 32 | key.address_low));
    }
  };

  static Key KeyOf(const Allocation& allocation) {
    return {static_cast<uint32_t>(allocation.address),
            static_cast<uint32_t>(allocation.address >> 32),
            static_cast<uint32_t>(allocation.time_ns), allocation.entry};
  }

  ById<EntryId, Usual> usual_;
  boost::unordered_flat_map<Key, TaskId, KeyHash> others_;
};

}  // namespace kmem
