#include "kmem/writer/live/drain_loop.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <tuple>

#include "kmem/io/clock.h"

namespace kmem {
namespace {

constexpr uint64_t kDrainRoundNs = 100 * kNsPerMs;

// Times are on our own monotonic clock, unless they go to the backend or the intake.
class DrainLoop {
 public:
  DrainLoop(Backend& backend, Intake& intake, const DrainLimits& limits, const StopRequest& stop)
      : backend_(backend), intake_(intake), limits_(limits), stop_(stop) {}

  DrainOutcome Run() {
    DrainOutcome outcome{.start_ns = Start()};
    while (!stop_.made() && ClockNs() < end_ns_) {
      Wait();
      Turn();
    }
    outcome.stop_ns = backend_.Now();
    if (limits_.before_stop) limits_.before_stop();
    backend_.Stop(intake_);
    intake_.LookAtModules();
    outcome.end_ns = backend_.Now();
    outcome.grace_start_ns = grace_start_ns_;
    intake_.Advance(outcome.end_ns);
    intake_.Tick(ClockNs() - start_ns_, in_grace_);
    return outcome;
  }

 private:
  uint64_t Start() {
    const bool records_first = backend_.StartRecords();
    if (records_first) intake_.DescribePresent();
    const uint64_t started_ns = backend_.Now();
    backend_.Start();
    if (!records_first) intake_.DescribePresent();

    ListDescriptors();
    start_ns_ = ClockNs();
    if (limits_.duration_ns) end_ns_ = After(start_ns_, *limits_.duration_ns);
    next_tick_ns_ = start_ns_ + limits_.tick_ns;
    if (limits_.command != nullptr && !stop_.made()) limits_.command->Release();
    return started_ns;
  }

  void ListDescriptors() {
    polled_.assign(1, {stop_.fd(), POLLIN, 0});
    for (const int fd : backend_.descriptors()) polled_.push_back({fd, POLLIN, 0});
  }

  static uint64_t After(uint64_t time_ns, uint64_t delay_ns) {
    return time_ns + std::min(delay_ns, UINT64_MAX - time_ns);
  }

  // A task reports its exit a moment before it can be waited for.
  bool ExitIsNear() const {
    return !in_grace_ && backend_.Now() < intake_.last_exit_ns() + kDrainRoundNs;
  }

  void Wait() {
    const uint64_t now_ns = ClockNs();
    uint64_t wake_ns =
        std::min({next_round_ns_, next_tick_ns_, end_ns_, After(now_ns, backend_.patience_ns())});
    if (ExitIsNear()) wake_ns = std::min(wake_ns, now_ns + 5 * kNsPerMs);
    const uint64_t wait_ms = wake_ns > now_ns ? (wake_ns - now_ns - 1) / kNsPerMs + 1 : 0;
    poll(polled_.data(), polled_.size(), static_cast<int>(wait_ms));
    for (pollfd& entry : polled_) {
      if ((entry.revents & (POLLHUP | POLLERR | POLLNVAL)) != 0) entry.fd = -1;
    }
  }

  void Turn() {
    const uint64_t now_ns = ClockNs();
    const bool tick = now_ns >= next_tick_ns_;
    const bool round = now_ns >= next_round_ns_;
    const uint64_t drained_ns = Drain(tick);
    if (intake_.TakeReopened()) {
      ListDescriptors();
      intake_.Restate(Drain(false));
    } else if (round) {
      next_round_ns_ = now_ns + kDrainRoundNs;
      intake_.LookAtModules();
      if (intake_.has_gap()) intake_.Restate(drained_ns);
    }
    if (tick) {
      next_tick_ns_ = now_ns + limits_.tick_ns;
      intake_.Tick(now_ns - start_ns_, in_grace_);
    }
    if (!in_grace_ && (round || ExitIsNear()) && TasksHaveEnded()) {
      in_grace_ = true;
      if (limits_.grace_ns != 0) grace_start_ns_ = drained_ns;
      end_ns_ = std::min(end_ns_, After(ClockNs(), limits_.grace_ns));
    }
  }

  // An event gets its time a little before it appears in its buffer, so we let those of the moment
  // settle. Order within a batch is mended anyway, so only the end of one needs much patience.
  uint64_t Drain(bool ends_batch) {
    const uint64_t until_ns = backend_.Now();
    const timespec pause{.tv_nsec = ends_batch ? 2'000'000 : 200'000};
    nanosleep(&pause, nullptr);
    backend_.Drain(until_ns, intake_);
    intake_.Advance(until_ns);
    return until_ns;
  }

  bool TasksHaveEnded() const {
    if (limits_.command != nullptr) return limits_.command->Status().has_value();
    return !limits_.processes.empty() &&
           std::all_of(limits_.processes.begin(), limits_.processes.end(),
                       [](const ProcessWatch& process) { return process.HasEnded(); });
  }

  Backend& backend_;
  Intake& intake_;
  const DrainLimits& limits_;
  const StopRequest& stop_;
  std::vector<pollfd> polled_;
  uint64_t start_ns_ = 0;
  uint64_t end_ns_ = UINT64_MAX;
  uint64_t next_tick_ns_ = 0;
  uint64_t next_round_ns_ = 0;
  bool in_grace_ = false;
  std::optional<uint64_t> grace_start_ns_;  // On the backend's clock.
};

}  // namespace

StopRequest::StopRequest() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw SystemError("pipe", errno);
  wake_exit_ = UniqueFd(ends[0]);
  wake_entry_ = UniqueFd(ends[1]);
}

void StopRequest::Make(int signal_number) noexcept {
  const int error_number = errno;
  if (signal_number != 0) signal_number_ = signal_number;
  ++count_;
  std::ignore = write(wake_entry_.get(), "", 1);
  errno = error_number;
}

DrainOutcome RunDrainLoop(Backend& backend, Intake& intake, const DrainLimits& limits,
                          const StopRequest& stop) {
  // On Linux this raises the calling thread alone. It must win against the load that it records.
  constexpr int kDrainNiceness = -15;
  setpriority(PRIO_PROCESS, 0, kDrainNiceness);
  return DrainLoop(backend, intake, limits, stop).Run();
}

}  // namespace kmem
