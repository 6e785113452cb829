#include "kmem/writer/live/bpf/bpf_losses.h"

#include <unistd.h>

#include <algorithm>

#include "kmem/io/clock.h"
#include "kmem/writer/time_order.h"

namespace kmem {

void BpfLosses::Start() {
  reported_.resize(session_.cpus().size());
  // A program may have been skipped before its stand-ins were attached.
  for (size_t relay = 0; relay < session_.relay_count(); ++relay) {
    const int64_t skips = std::max<int64_t>(0, session_.CountSkips(relay).at_least);
    balances_.push_back({skips, skips});
  }
}

// A skip counts when two looks have found it, since a stand-in may be about to take the event.
// Returns whether one is in doubt.
bool BpfLosses::LookAtSkips(uint64_t now_ns) {
  looked_ns_ = now_ns;
  bool doubt = false;
  bool lost = false;
  for (size_t relay = 0; relay < balances_.size(); ++relay) {
    Balance& balance = balances_[relay];
    const BpfSession::Skips skips = session_.CountSkips(relay);
    const int64_t lasting = std::min(std::exchange(balance.last, skips.at_least), skips.at_least);
    lost |= lasting > balance.reported;
    balance.reported = std::min(std::max(balance.reported, lasting), skips.at_most);
    doubt |= skips.at_least > balance.reported;
  }
  // Nobody knows the CPU, or whether the event was in scope.
  if (lost) waiting_.push_back({now_ns, Loss{.cpu = kUnknownCpu}});
  return doubt;
}

void BpfLosses::Send(uint64_t until_ns, uint64_t now_ns, EventReceiver& receiver) {
  for (uint32_t cpu = 0; cpu < reported_.size(); ++cpu) {
    const BpfCpu& state = session_.cpus()[cpu];
    const uint64_t lost = __atomic_load_n(&state.lost, __ATOMIC_ACQUIRE);
    if (lost == reported_[cpu]) continue;
    waiting_.push_back({__atomic_load_n(&state.lost_ns, __ATOMIC_RELAXED),
                        Loss{cpu, lost - std::exchange(reported_[cpu], lost)}});
  }
  const bool last = until_ns == UINT64_MAX;
  if ((last || now_ns >= looked_ns_ + 50 * kNsPerMs) && LookAtSkips(now_ns) && last) {
    usleep(10'000);
    LookAtSkips(now_ns);
  }
  SortByTime(waiting_);
  std::erase_if(waiting_, [&](const HistoryRecord& record) {
    if (record.time_ns > until_ns) return false;
    if (!std::get<Loss>(record.what).count) {
      receiver.OnNotice({"bpf_skipped",
                         "the kernel skipped the recorder's BPF programs while they were "
                         "interrupted, so some events may be missing; record with --backend perf"});
    }
    receiver.OnRecord(record);
    return true;
  });
}

}  // namespace kmem
