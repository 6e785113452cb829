#pragma once

#include <array>
#include <bitset>
#include <cstdint>

namespace kmem {

inline constexpr size_t kLevelSteps = 512;

// A recording, cut into equal steps of time.
struct StepClock {
  uint64_t start_ns = 0;
  uint64_t step_ns = 1;
  size_t last_of_work = 0;  // After it only frees were awaited.
  size_t last = 0;
  std::array<uint64_t, kLevelSteps> events{};  // How busy the tasks in scope were.
};

// The memory of one owner.
struct LevelCurve {
  std::array<uint64_t, kLevelSteps> bytes{};  // Outstanding at each step's end.
  std::bitset<kLevelSteps> allocated;
  std::array<uint64_t, kLevelSteps> survivors{};  // Of each step's allocations, if they are known.
};

struct Growth {
  enum class Shape : uint8_t {
    kRising,  // For as long as the work went on.
    // These may be the start of a leak, or may not.
    kYoung,
    kBurst,
    kBeganLate,
    kUneven,
    kStoppedLate,
    kBelowSwings,  // Objects stay from all through it, but too few to show in the level.
    // These are not.
    kLevelled,  // It still allocates, and frees as much.
    kStopped,
  };

  Shape shape = Shape::kStopped;
  double bytes_per_second = 0;  // Over the last three quarters of the time that it allocated in.
  uint64_t active_ns = 0;       // From its first allocation to its last.
};

Growth JudgeGrowth(const LevelCurve& curve, const StepClock& clock);

}  // namespace kmem
