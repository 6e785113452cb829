#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>

#include "kmem/io/clock.h"
#include "kmem/writer/live/recorder.h"

namespace kmem {

// While it lives, SIGINT, SIGTERM and SIGHUP stop the recorder cleanly.
class RecordSignals {
 public:
  explicit RecordSignals(Recorder& recorder) {
    recorder_ = &recorder;
    struct sigaction action {};
    action.sa_sigaction = Handle;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // Heed nohup.
    signal(SIGPIPE, SIG_IGN);  // A closed pipe is an error to report, with what was saved.
  }
  RecordSignals(const RecordSignals&) = delete;
  RecordSignals& operator=(const RecordSignals&) = delete;
  ~RecordSignals() { recorder_ = nullptr; }

  // The program is at work, so a further signal does not mean that it hangs.
  static void NoteProgress() { first_second_ = 0; }

 private:
  static void Handle(int number, siginfo_t* info, void* /*context*/) {
    // A stop can hang on a pipe that nobody reads, so asking again after a while ends us at once.
    constexpr uint32_t kPatienceSeconds = 5;
    const auto now = static_cast<uint32_t>(ClockNs() / (1000 * kNsPerMs)) + 1;
    uint32_t first = 0;
    if (!first_second_.compare_exchange_strong(first, now) && now - first > kPatienceSeconds) {
      signal(number, SIG_DFL);
      raise(number);
    }
    // The terminal's Ctrl-C has reached the command already.
    const bool from_terminal = number == SIGINT && info->si_code == SI_KERNEL;
    if (Recorder* recorder = recorder_) recorder->RequestStop(from_terminal ? 0 : number);
  }

  static inline std::atomic<Recorder*> recorder_ = nullptr;
  static inline std::atomic<uint32_t> first_second_ = 0;
};

}  // namespace kmem
