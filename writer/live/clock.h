#pragma once

#include <cstdint>
#include <ctime>

namespace kmem {

inline constexpr uint64_t kNsPerMs = 1'000'000;

inline uint64_t ClockNs(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<uint64_t>(now.tv_sec) * 1000 * kNsPerMs + static_cast<uint64_t>(now.tv_nsec);
}

}  // namespace kmem
