#include "kmem/writer/live/perf/perf_watch.h"

#include <fmt/core.h>
#include <linux/bpf.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

#include "kmem/format/bytes.h"
#include "kmem/io/clock.h"

namespace kmem {
namespace {

constexpr uint64_t kWatchPeriodNs = 20 * kNsPerMs;
// This check interrupts each CPU.
constexpr uint64_t kCpuCheckPeriodNs = 90 * kNsPerMs;
// Nothing tells when a program is attached or a CPU is ready, but both tend to follow soon after
// something that does show. For that long the looks come quickly.
constexpr uint64_t kAlertNs = 2000 * kNsPerMs;
constexpr uint64_t kAlertPeriodNs = 2 * kNsPerMs;
// A tracer needs longer than this to attach, do anything and detach.
constexpr uint64_t kHarmlessLapseNs = 10 * kNsPerMs;
// A lasting gap is stored again and again, so that a crash or a rotation does not hide it.
constexpr uint64_t kLossRepeatNs = 500 * kNsPerMs;

// True if we may not ask, or the program is gone already.
bool MayBeForTracepoint(uint32_t program_id) {
  bpf_attr request;
  std::memset(&request, 0, sizeof request);  // The kernel wants zeros in the whole union.
  request.prog_id = program_id;
  const UniqueFd program(
      static_cast<int>(syscall(SYS_bpf, BPF_PROG_GET_FD_BY_ID, &request, sizeof request)));
  if (!program) return true;
  bpf_prog_info info{};
  std::memset(&request, 0, sizeof request);
  request.info.bpf_fd = static_cast<uint32_t>(program.get());
  request.info.info_len = sizeof info;
  request.info.info = reinterpret_cast<uintptr_t>(&info);
  return syscall(SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &request, sizeof request) != 0 ||
         info.type == BPF_PROG_TYPE_TRACEPOINT || info.type == BPF_PROG_TYPE_KPROBE;
}

bool HoldsCpu(const std::vector<uint32_t>& sorted, uint32_t cpu) {
  return std::binary_search(sorted.begin(), sorted.end(), cpu);
}

}  // namespace

Notice MutedEventNotice(const std::string& event) {
  return {"bpf_attached",
          fmt::format("another tracer had a BPF program on {}, which hides such events from perf, "
                      "so some may be missing; stop that tracer, or record with --backend tracefs",
                      event)};
}

PerfWatch::PerfWatch(PerfSession& session, const RecordingPlan& plan)
    : session_(session),
      plan_(plan),
      online_(plan.online_cpus),
      alive_(online_.begin(), online_.end()),
      muted_(session.MutedEvents()) {}

void PerfWatch::Prepare(uint64_t now_ns) {
  announcements_.Take();
  for (const uint32_t cpu : session_.DeadCpus(alive_, false)) alive_.erase(cpu);
  for (const uint32_t cpu : cpus_.Online()) {
    if (!alive_.contains(cpu) && session_.Reopen(cpu)) alive_.insert(cpu);
  }
  cpus_ = CpuWatch();
  online_ = cpus_.Online();
  muted_ = session_.MutedEvents();
  looked_ns_ = now_ns;
}

uint64_t PerfWatch::patience_ns() const {
  const bool awaits_cpu = cpus_changed_ns_ != 0 && looked_ns_ < cpus_changed_ns_ + kAlertNs;
  return awaits_cpu || !young_.empty() ? kAlertPeriodNs : UINT64_MAX;
}

void PerfWatch::Look(uint64_t now_ns, EventReceiver& receiver) {
  announced_ = announcements_.Take();
  if (announced_ || now_ns >= looked_ns_ + std::min(kWatchPeriodNs, patience_ns() / 2)) {
    LookAtAll(now_ns, false, receiver);
  }
}

void PerfWatch::LookLast(uint64_t now_ns, EventReceiver& receiver) {
  LookAtAll(now_ns, true, receiver);
  for (const uint32_t cpu : cpus_.HaveRun()) {
    const bool unseen = !HoldsCpu(plan_.online_cpus, cpu) && !session_.HasBuffers(cpu);
    if (unseen) LoseCpu(cpu, now_ns, false, receiver);
  }
}

void PerfWatch::LookAtAll(uint64_t now_ns, bool last, EventReceiver& receiver) {
  LookAtBpf(now_ns, last, receiver);
  LookAtCpus(now_ns, last, receiver);
  looked_ns_ = now_ns;
}

void PerfWatch::LookAtBpf(uint64_t now_ns, bool last, EventReceiver& receiver) {
  const std::vector<std::string> before = std::exchange(muted_, session_.MutedEvents());
  if (!before.empty() || !muted_.empty()) {
    for (const std::string& event : before) receiver.OnNotice(MutedEventNotice(event));
    for (const std::string& event : muted_) receiver.OnNotice(MutedEventNotice(event));
    Lose(kUnknownCpu, now_ns, !last && before.empty() == muted_.empty());
    young_.clear();
  }
  // One that is this old and still loaded is taken to have been attached elsewhere.
  std::erase_if(young_, [&](const auto& entry) { return looked_ns_ > entry.second + kAlertNs; });
  constexpr size_t kMostLapses = 2 * kAlertNs / kHarmlessLapseNs;
  if (now_ns > looked_ns_ + kHarmlessLapseNs) lapses_.push_back({looked_ns_, now_ns});
  if (lapses_.size() > kMostLapses) lapses_.pop_front();
}

bool PerfWatch::WasUnwatched(uint64_t from_ns, uint64_t to_ns) const {
  const auto overlaps = [&](const Lapse& lapse) {
    return std::min(to_ns, lapse.to_ns) > std::max(from_ns, lapse.from_ns) + kHarmlessLapseNs;
  };
  return overlaps({looked_ns_, UINT64_MAX}) ||
         std::any_of(lapses_.begin(), lapses_.end(), overlaps);
}

void PerfWatch::OnBpfRecord(std::string_view record, uint64_t time_ns, EventReceiver& receiver) {
  ByteCursor fields(record.substr(PerfRecordHeader::kBytes), "perf buffer", kHostByteOrder);
  const uint16_t what = fields.U16();
  fields.U16();  // Flags.
  const uint32_t id = fields.U32();
  if (what == PERF_BPF_EVENT_PROG_LOAD) {
    if (MayBeForTracepoint(id)) young_[id] = time_ns;
    return;
  }
  const auto gone = young_.extract(id);
  if (!gone || !WasUnwatched(gone.mapped(), time_ns)) return;
  receiver.OnNotice(
      {"bpf_attached",
       "another tracer's BPF program came and went too quickly to tell whether it "
       "hid events from perf, so some may be missing; record with --backend tracefs"});
  Lose(kUnknownCpu, std::max(time_ns, looked_ns_), false);
}

void PerfWatch::LookAtCpus(uint64_t now_ns, bool last, EventReceiver& receiver) {
  const std::vector<uint32_t> before = std::exchange(online_, cpus_.Online());
  const bool changed = std::exchange(announced_, false) || before != online_;
  if (changed) cpus_changed_ns_ = now_ns;
  if (changed || last || now_ns >= cpus_checked_ns_ + kCpuCheckPeriodNs) {
    cpus_checked_ns_ = now_ns;
    for (const uint32_t cpu : session_.DeadCpus(alive_, changed)) {
      alive_.erase(cpu);
      cpus_changed_ns_ = now_ns;
      // A CPU goes on freeing for a moment after perf has left it.
      if (!HoldsCpu(online_, cpu)) LoseCpu(cpu, now_ns, false, receiver);
    }
  }
  for (const uint32_t cpu : online_) {
    if (alive_.contains(cpu)) continue;
    const uint64_t began_ns = ClockNs();
    const bool reopened = !last && session_.Reopen(cpu);
    LoseCpu(cpu, now_ns + (ClockNs() - began_ns), !reopened && !last, receiver);
    if (!reopened) continue;
    alive_.insert(cpu);
    receiver.OnReopened();
  }
}

void PerfWatch::LoseCpu(uint32_t cpu, uint64_t now_ns, bool again, EventReceiver& receiver) {
  // On a CPU that is not recorded only forks are missed, which may bring a task into the scope.
  if (session_.FollowsTasksOn(cpu) || (!plan_.Records(cpu) && plan_.pids.empty())) return;
  receiver.OnNotice({"cpus_changed",
                     "a CPU went offline or came online, as in a suspend, and perf misses its "
                     "events until they are opened again; --backend tracefs misses none"});
  Lose(cpu, now_ns, again);
}

void PerfWatch::Lose(uint32_t cpu, uint64_t now_ns, bool again) {
  const auto [last, is_first] = last_loss_ns_.try_emplace(cpu, now_ns);
  if (again && !is_first && now_ns < last->second + kLossRepeatNs) return;
  last->second = now_ns;
  losses_.push_back({now_ns, Loss{.cpu = cpu}});
}

void PerfWatch::SendLosses(uint64_t until_ns, EventReceiver& receiver) {
  for (; !losses_.empty() && losses_.front().time_ns <= until_ns; losses_.pop_front()) {
    receiver.OnRecord(std::move(losses_.front()));
  }
}

}  // namespace kmem
