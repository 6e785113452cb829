#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <boost/unordered/unordered_flat_set.hpp>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include "kmem/writer/live/probes/kprobe_set.h"

namespace kmem {

// Makes the probe events of the format out of what kprobes fetched.
class ProbeTranslator {
 public:
  // `schemas` are the ProbeSchema of each event that may be made.
  ProbeTranslator(std::vector<Schema> schemas, uint64_t page_size, uint32_t word_bytes,
                  uint64_t most_elements = kMostFetchedElements);

  // `schema` is that of the kprobe's own event.
  void Translate(const Kprobe& kprobe, const Schema& schema, const NewEvent& event,
                 EventReceiver& receiver);
  // After a loss, a return may belong to another call than the last that was seen to begin.
  void ForgetCalls() { calls_.clear(); }

  const std::vector<Schema>& schemas() const { return schemas_; }
  // Objects that lay beyond the part of their array that was fetched.
  uint64_t missed(ProbeEvent event) const { return missed_[static_cast<size_t>(event)]; }

 private:
  class Fetched;
  // What an entry leaves for its return.
  struct Call {
    ProbeEvent event = ProbeEvent::kVmalloc;
    uint64_t first = 0;   // The size, the first pfn, or the array.
    uint64_t second = 0;  // The caller, the end pfn, or the array's length.
    uint64_t gfp = 0;
    std::vector<uint64_t> slots;
    std::vector<uint64_t> kernel_stack;
    std::vector<uint64_t> user_stack;
  };

  void Enter(const Kprobe& kprobe, const Fetched& fetched);
  void Return(const Kprobe& kprobe, const Fetched& fetched);
  void ReturnArea(const Call& call, const Fetched& fetched, const NewEvent& like);
  void ReturnPages(const Call& call, const Fetched& fetched, const NewEvent& like);
  void FreeArea(const Kprobe& kprobe, const Fetched& fetched);
  void AllocateObjects(const Kprobe& kprobe, const Fetched& fetched);
  void FreeObjects(const Kprobe& kprobe, const Fetched& fetched);
  uint64_t CallerOfVmalloc(const Fetched& fetched) const;
  void MissBeyond(ProbeEvent event, uint64_t count);
  void Send(ProbeEvent event, NewEvent like, std::initializer_list<uint64_t> values);

  std::vector<Schema> schemas_;
  uint64_t page_size_;
  uint32_t word_bytes_;
  uint64_t most_elements_;
  EventReceiver* receiver_ = nullptr;
  boost::unordered_flat_map<uint64_t, std::vector<Call>> calls_;  // By thread, innermost last.
  boost::unordered_flat_set<uint64_t> areas_;  // Those that were made, and not yet seen to go.
  std::array<uint64_t, kProbeEvents.size()> missed_{};
};

}  // namespace kmem
