#pragma once

#include <cstdint>
#include <span>

#include "kmem/format/batch.h"
#include "kmem/writer/live/bpf/layout.h"

namespace kmem {

inline Task TaskOfBpfRecord(const BpfBrief& brief) {
  if ((brief.who & kBpfOtherTask) != 0) return {.other = true};
  return {static_cast<int32_t>(brief.who >> kBpfPidShift),
          static_cast<int32_t>(brief.who >> kBpfTidShift & (kBpfPids - 1))};
}

// A view of a BpfFull and what follows it.
class BpfRecord {
 public:
  explicit BpfRecord(std::span<const uint64_t> all) : all_(all) {}

  const BpfFull& full() const { return *reinterpret_cast<const BpfFull*>(all_.data()); }
  std::span<const uint64_t> user_frames() const { return all_.subspan(kWords, full().user_frames); }
  std::span<const uint64_t> kernel_frames() const {
    return all_.subspan(kWords + full().user_frames, full().kernel_frames);
  }
  std::span<const uint64_t> words() const { return all_.last(full().words); }
  std::span<const uint64_t> without_words() const {
    return all_.first(kWords + full().user_frames + full().kernel_frames);
  }

 private:
  static constexpr size_t kWords = sizeof(BpfFull) / 8;

  std::span<const uint64_t> all_;
};

// As perf's callchains are taken: a walk of the user's stack may end in zeros.
inline void AssignBpfFrames(std::vector<uint64_t>& stack, std::span<const uint64_t> frames) {
  stack.assign(frames.begin(), frames.end());
  std::erase(stack, 0);
}

}  // namespace kmem
