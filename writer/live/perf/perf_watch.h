#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/cpu_watch.h"
#include "kmem/writer/live/perf/perf_session.h"

namespace kmem {

// Watches for the two ways in which perf events fall silent without reporting a loss:
//
// - A BPF program on a tracepoint decides, for every user of perf, whether its events go on.
// - A CPU that goes offline ends its events for good, and one that is new has none.
//
// It reopens the events of such a CPU, and reports whatever may have been missed as a loss of
// unknown size. Times are the backend's.
class PerfWatch {
 public:
  // `session` must outlive it.
  PerfWatch(PerfSession& session, const RecordingPlan& plan);

  // Just before the recording, when nothing can have been missed yet.
  void Prepare(uint64_t now_ns);
  // Call it often, and at least as often as patience_ns asks. It looks only when that is due.
  void Look(uint64_t now_ns, EventReceiver& receiver);
  // While the events are still enabled.
  void LookLast(uint64_t now_ns, EventReceiver& receiver);
  uint64_t patience_ns() const;
  int fd() const { return announcements_.fd(); }  // Readable when a look is due.

  // Takes a record of the session's kWatch source: some BPF program was loaded or unloaded.
  void OnBpfRecord(std::string_view record, uint64_t time_ns, EventReceiver& receiver);
  // Losses wait until the events have reached their time.
  void SendLosses(uint64_t until_ns, EventReceiver& receiver);

  // The tracepoints that had a BPF program at the last look.
  const std::vector<std::string>& muted() const { return muted_; }

 private:
  struct Lapse {
    uint64_t from_ns;
    uint64_t to_ns;
  };

  void LookAtAll(uint64_t now_ns, bool last, EventReceiver& receiver);
  void LookAtBpf(uint64_t now_ns, bool last, EventReceiver& receiver);
  void LookAtCpus(uint64_t now_ns, bool last, EventReceiver& receiver);
  bool WasUnwatched(uint64_t from_ns, uint64_t to_ns) const;
  void LoseCpu(uint32_t cpu, uint64_t now_ns, bool again, EventReceiver& receiver);
  void Lose(uint32_t cpu, uint64_t now_ns, bool again);

  PerfSession& session_;
  const RecordingPlan plan_;
  CpuWatch cpus_;
  CpuAnnouncements announcements_;
  bool announced_ = false;
  std::vector<uint32_t> online_;
  std::set<uint32_t> alive_;  // CPUs whose events work.
  std::vector<std::string> muted_;
  // When each program was loaded that is new and may be for a tracepoint, by its id.
  std::map<uint32_t, uint64_t> young_;
  std::deque<Lapse> lapses_;  // The latest long stretches between two looks.
  std::deque<HistoryRecord> losses_;
  std::map<uint32_t, uint64_t> last_loss_ns_;  // By CPU.
  uint64_t looked_ns_ = 0;
  uint64_t cpus_checked_ns_ = 0;
  uint64_t cpus_changed_ns_ = 0;
};

// Says that `event` has a BPF program.
Notice MutedEventNotice(const std::string& event);

}  // namespace kmem
