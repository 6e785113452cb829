#pragma once

#include <cstdint>
#include <ctime>

namespace kmem {

inline constexpr uint64_t kNsPerMs = 1'000'000;

inline uint64_t TimespecNs(const timespec& time) {
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(time.tv_nsec);
}

inline uint64_t ClockNs(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return TimespecNs(now);
}

}  // namespace kmem
