#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kmem/format/history_record.h"

namespace kmem {

// Which processes belong to a recording, as forks and execs come by in time order.
//
// Each event is taken from the kernel once and sorted here. The other way, events for the whole
// system beside events that the tasks inherit, would report each twice, and would make every fork
// allocate copies of those events in the command's name.
class TaskScope {
 public:
  // With neither, everything is in scope. `command` enters at its exec.
  TaskScope(const std::vector<int32_t>& pids, std::optional<int32_t> command);

  bool everything() const { return everything_; }
  bool Contains(int32_t pid) const {
    const auto index = static_cast<uint32_t>(pid);
    return everything_ || (index < members_.size() && members_[index]);
  }

  bool Awaits(int32_t pid) const { return awaited_ == pid; }
  bool IsRoot(int32_t pid) const;  // One of those that it was made with.

  // Follows the record, and returns whether it belongs in the capture.
  bool Admit(const HistoryRecord& record);

  // After records were lost: takes in the descendants that /proc shows.
  void AdoptDescendants();

 private:
  void Set(int32_t pid, bool member);

  bool everything_;
  std::optional<int32_t> awaited_;
  std::vector<int32_t> roots_;
  // By pid, so at most 512 KiB. A process stays after its exit record, since it goes on freeing
  // for a moment; it leaves when a stranger gets its number.
  std::vector<bool> members_;
};

}  // namespace kmem
