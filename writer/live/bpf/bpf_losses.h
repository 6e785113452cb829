#pragma once

#include <cstdint>
#include <vector>

#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/bpf/bpf_session.h"

namespace kmem {

// Finds the events that the programs missed: for want of room, or because the kernel skipped them.
class BpfLosses {
 public:
  explicit BpfLosses(const BpfSession& session) : session_(session) {}  // It must outlive this.

  void Start();
  // Reports those up to `until_ns`. With UINT64_MAX, the programs must have stopped keeping events.
  void Send(uint64_t until_ns, uint64_t now_ns, EventReceiver& receiver);

 private:
  struct Balance {
    int64_t reported = 0;
    int64_t last = 0;
  };

  bool LookAtSkips(uint64_t now_ns);

  const BpfSession& session_;
  std::vector<uint64_t> reported_;  // By CPU.
  std::vector<Balance> balances_;   // By relay.
  std::vector<HistoryRecord> waiting_;
  uint64_t looked_ns_ = 0;
};

}  // namespace kmem
