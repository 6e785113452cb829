#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace kmem {

// Merges runs of records, each in time order. A Run has `time_ns`, that of its next record, and
// `sequence`, which orders runs whose times are equal.
template <typename Run>
class RunHeap {
 public:
  void Push(const Run& run) {
    runs_.push_back(run);
    std::push_heap(runs_.begin(), runs_.end(), Later);
  }

  bool HasRecordBy(uint64_t time_ns) const {
    return !runs_.empty() && runs_.front().time_ns <= time_ns;
  }
  // The run with the earliest record. After taking that, call Advanced or Pop.
  Run& top() { return runs_.front(); }

  void Advanced() {
    for (size_t at = 0, child = 1; child < runs_.size(); at = child, child = 2 * at + 1) {
      if (child + 1 < runs_.size() && Later(runs_[child], runs_[child + 1])) ++child;
      if (!Later(runs_[at], runs_[child])) return;
      std::swap(runs_[at], runs_[child]);
    }
  }
  void Pop() {
    std::pop_heap(runs_.begin(), runs_.end(), Later);
    runs_.pop_back();
  }

  size_t size() const { return runs_.size(); }

 private:
  static bool Later(const Run& a, const Run& b) {
    return a.time_ns != b.time_ns ? a.time_ns > b.time_ns : a.sequence > b.sequence;
  }

  std::vector<Run> runs_;
};

}  // namespace kmem
