#pragma once

#include <cstdint>
#include <string>

#include "kmem/io/unique_fd.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

// The reading end of one CPU's ring buffer.
class TraceStream {
 public:
  TraceStream(const Tracefs& files, uint32_t cpu);

  uint32_t cpu() const { return cpu_; }

  // Fills `page`, which must have the size of the buffer's pages. False if nothing waits.
  bool ReadPage(std::string& page) const;

  // How many entries the buffer has turned away or overwritten since the last call.
  uint64_t TakeLosses();
  // The trace clock, to a microsecond.
  uint64_t Now() const;

 private:
  std::string ReadStatistics() const;

  uint32_t cpu_;
  std::string name_;
  UniqueFd pages_;
  UniqueFd statistics_;
  uint64_t losses_taken_ = 0;
};

}  // namespace kmem
