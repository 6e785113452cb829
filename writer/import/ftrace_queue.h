#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "kmem/writer/decode/event_parts.h"
#include "kmem/writer/decode/record_sorter.h"
#include "kmem/writer/decode/trace_line.h"

namespace kmem {

// Entries come in file order, wait a little for the stacks that follow them, and go in time order.
class FtraceQueue {
 public:
  // `parts` has the entry's stacks, and is the consumer's to fill further.
  using Consumer = std::function<void(const TraceLine&, uint64_t line_number, EventParts& parts)>;

  explicit FtraceQueue(Consumer consume);

  // Frames go to this entry from now on.
  void Add(const TraceLine& entry, uint64_t line_number);
  // Frames go to the entry that a stack with this header follows. False if there is none.
  bool BeginStack(const TraceHeader& header, bool user);
  void EndStack() { owner_ = nullptr; }
  // Something that is left out was written there, and may own the next stack.
  void Interrupt(const TraceHeader& header) { latest_.erase({header.cpu, header.context}); }
  void InterruptAll() { latest_.clear(); }

  bool takes_frames() const { return owner_ != nullptr; }
  bool has_user_frames() const { return owner_ != nullptr && owner_->fixed.user_frames != 0; }
  // The kernel's must come first.
  void AddFrame(uint64_t address, bool user);

  void Flush();

 private:
  // The sorter gets the texts, then each stack's frames, and then this.
  struct Fixed {
    uint64_t line_number = 0;
    int32_t pid = 0;
    int32_t tid = 0;
    uint32_t comm_bytes = 0;
    uint32_t system_bytes = 0;
    uint32_t event_bytes = 0;
    uint32_t kernel_frames = 0;
    uint32_t user_frames = 0;
    uint32_t kmem = 0;
  };
  struct Waiting {
    uint64_t time_ns = 0;
    uint32_t cpu = 0;
    Fixed fixed;
    std::string bytes;
  };

  void StopWaiting();
  void Release(const RecordSorter::Record& record);

  Consumer consume_;
  RecordSorter sorter_;
  EventParts parts_;
  std::deque<Waiting> waiting_;
  size_t waiting_bytes_ = 0;
  uint64_t first_waiting_ = 0;                                // The number of its first entry.
  std::map<std::pair<uint32_t, uint32_t>, uint64_t> latest_;  // Entry, by CPU and context.
  Waiting* owner_ = nullptr;
};

}  // namespace kmem
