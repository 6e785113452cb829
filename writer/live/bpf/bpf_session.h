#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kmem/io/unique_fd.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/bpf/bpf_ring.h"
#include "kmem/writer/live/bpf/bpf_types.h"
#include "kmem/writer/live/bpf/layout.h"

namespace kmem {

// A tracepoint's program and its stand-ins: see kernel/relay.h.
struct BpfRelay {
  uint32_t first_instance = 0;
  std::vector<UniqueFd> programs;
  std::vector<UniqueFd> links;
};

// The maps and programs of a recording. They keep nothing until the flags in `shared` are set, and
// are gone with their descriptors. All of it throws Error, with the remedy.
class BpfSession {
 public:
  // Ring N is that of plan.cpus[N]. CPUs that come later share the first.
  BpfSession(const RecordingPlan& plan, const BpfTypes& types, uint32_t ring_bytes);
  ~BpfSession();

  // `config` says what is particular to the event.
  void AddTracepoint(const std::string& name, bool allocates, BpfConfig config);
  // For the caller to attach. It counts its runs in shared().runs[config.instance].
  UniqueFd LoadProbe(bool at_return, BpfConfig& config);

  BpfShared& shared() const { return *static_cast<BpfShared*>(shared_memory_.get()); }
  std::span<BpfCpu> cpus() const { return {static_cast<BpfCpu*>(cpu_memory_.get()), cpu_count_}; }
  std::vector<BpfRing>& rings() { return rings_; }
  uint32_t slots() const { return slots_; }  // Of each ring.
  bool InScope(int32_t pid) const;

  int fd() const { return wakeups_.get(); }  // Readable when a ring has gathered enough.
  void ForgetWakeups() const;

  // How many events every copy of a program was skipped for. An event that is under way may count.
  struct Skips {
    int64_t at_least = 0;
    int64_t at_most = 0;
  };
  size_t relay_count() const { return relays_.size(); }
  Skips CountSkips(size_t relay) const;

 private:
  void MakeRings(const RecordingPlan& plan, uint32_t ring_bytes);
  void AddRelay(const char* program, const std::string& tracepoint, bool in_interrupts,
                BpfConfig config);
  uint32_t CountCopies(bool in_interrupts) const;
  UniqueFd Load(const char* program, BpfConfig& config);

  bool whole_system_;
  bool keeps_others_;
  uint32_t wake_bytes_;
  size_t cpu_count_;
  bool preempts_;
  bool gathers_ = false;
  bool skips_programs_ = false;
  uint32_t instances_ = 0;
  uint32_t slots_ = 0;
  UniqueFd shared_map_;
  UniqueFd cpu_map_;
  UniqueFd ring_map_;
  UniqueFd call_map_;
  BpfMemory shared_memory_;
  BpfMemory cpu_memory_;
  std::vector<UniqueFd> scratch_maps_;
  std::vector<BpfRing> rings_;
  UniqueFd wakeups_;
  UniqueFd switch_link_;
  std::vector<BpfRelay> relays_;
};

}  // namespace kmem
