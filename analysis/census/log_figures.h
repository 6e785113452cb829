#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

#include "kmem/analysis/census/balance.h"

namespace kmem {

// The figures of a report that the analysis uses.
enum class LogFigure : uint8_t {
  // Of the machine, a node or a zone.
  kActiveAnon,
  kInactiveAnon,
  kIsolatedAnon,
  kActiveFile,
  kInactiveFile,
  kIsolatedFile,
  kUnevictable,
  kDirty,
  kWriteback,
  kSlabReclaimable,
  kSlabUnreclaimable,
  kMapped,
  kShmem,
  kPageTables,
  kSecondaryPageTables,
  kMiscReclaimable,
  kFree,
  kFreePerCpu,
  kFreeCma,
  kKernelStacks,
  kShadowStacks,
  // Of a zone.
  kMin,
  kLow,
  kHigh,
  kPresent,
  kManaged,
  kLocked,
  kCompressed,
  // On lines of their own.
  kPageCache,
  kSwapCache,
  kRam,
  kReserved,
  kFreeSwap,
  kTotalSwap,
  // Of a victim or a cgroup.
  kVirtual,
  kAnon,
  kFile,
  kKernel,
  kSockets,
  kCount,
};

// In the unit of the line that gave them.
class LogFigures {
 public:
  std::optional<uint64_t> operator[](LogFigure figure) const {
    return (known_ & Bit(figure)) != 0 ? std::optional(values_[Index(figure)]) : std::nullopt;
  }
  void Set(LogFigure figure, uint64_t value) {
    known_ |= Bit(figure);
    values_[Index(figure)] = value;
  }
  // What is missing counts as 0.
  template <typename... More>
  uint64_t Sum(More... figures) const {
    uint64_t sum = 0;
    ((sum = CappedSum(sum, values_[Index(figures)])), ...);
    return sum;
  }
  template <typename... More>
  bool Has(More... figures) const {
    return (((known_ & Bit(figures)) != 0) && ...);
  }

  bool empty() const { return known_ == 0; }
  bool Overlaps(const LogFigures& other) const { return (known_ & other.known_) != 0; }
  void Add(const LogFigures& other) {
    known_ |= other.known_;
    for (uint64_t left = other.known_; left != 0; left &= left - 1) {
      const auto i = static_cast<size_t>(std::countr_zero(left));
      values_[i] = CappedSum(values_[i], other.values_[i]);
    }
  }
  void Clear() {
    for (; known_ != 0; known_ &= known_ - 1) {
      values_[static_cast<size_t>(std::countr_zero(known_))] = 0;
    }
  }

  bool operator==(const LogFigures&) const = default;

 private:
  static size_t Index(LogFigure figure) { return static_cast<size_t>(figure); }
  static uint64_t Bit(LogFigure figure) { return uint64_t{1} << Index(figure); }

  uint64_t known_ = 0;
  std::array<uint64_t, static_cast<size_t>(LogFigure::kCount)> values_{};
};

// Each reads a whole text into `figures`. At a fault it returns false, and has kept only those
// that the fault cannot have touched.
bool ReadKilobyteFigures(std::string_view text, LogFigures& figures);  // "free:8kB", as bytes
bool ReadPageFigures(std::string_view text, LogFigures& figures);      // "free:2"
bool ReadCgroupFigures(std::string_view text, LogFigures& figures);    // "anon 8192"

bool IsPageFigureKey(std::string_view key);
bool IsCgroupFigureKey(std::string_view key);

}  // namespace kmem
