#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_set>

#include "kmem/format/byte_order.h"

namespace kmem {

// The user stacks of `--call-graph fp,defer` (Linux 6.19). A sample's chain ends in a cookie, and
// the kernel writes the frames under that cookie when the task returns to user space. That may be
// hours later, so the first pass over a file gathers them.
class PerfDeferredStacks {
 public:
  static constexpr uint32_t kRecordType = 22;

  explicit PerfDeferredStacks(ByteOrder order) : order_(order) {}

  // False if the record is too short.
  bool Add(std::string_view record);
  // `callchain` with the frames in place of its cookie. It lasts until the next call.
  std::string_view Complete(std::string_view callchain);
  // How many chains had a cookie for which no frames came.
  uint64_t missing() const { return missing_; }

 private:
  ByteOrder order_;
  std::unordered_set<std::string> stacks_;  // Each starts with the marker of user frames.
  boost::unordered_flat_map<uint64_t, const std::string*> by_cookie_;
  std::string completed_;
  uint64_t missing_ = 0;
};

}  // namespace kmem
