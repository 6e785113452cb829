#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "kmem/cli/redact/stand_ins.h"
#include "kmem/format/batch.h"
#include "kmem/reader/capture.h"

namespace kmem {

// Makes the history that names the tasks of some events, from the answers of the old one. So no
// record is copied, and a task that has no event is not there at all.
class TaskRecords {
 public:
  void Note(const Batch& batch);

  // Those of one time must stay in their order.
  void AppendTo(std::vector<HistoryRecord>& records, const History& history,
                StandIns& stand_ins) const;

 private:
  std::map<uint64_t, TimeRange> spans_;  // Of its events, by pid and tid.
};

}  // namespace kmem
