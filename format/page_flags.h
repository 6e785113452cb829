#pragma once

#include <cstdint>

// The bits of /proc/kpageflags, which are the same on every architecture and release.
namespace kmem::page_flag {

inline constexpr uint64_t kUptodate = 1U << 3;
inline constexpr uint64_t kLru = 1U << 5;
inline constexpr uint64_t kSlab = 1U << 7;
inline constexpr uint64_t kBuddy = 1U << 10;
inline constexpr uint64_t kMapped = 1U << 11;
inline constexpr uint64_t kAnon = 1U << 12;
inline constexpr uint64_t kSwapCache = 1U << 13;
inline constexpr uint64_t kSwapBacked = 1U << 14;
inline constexpr uint64_t kHead = 1U << 15;
inline constexpr uint64_t kTail = 1U << 16;
inline constexpr uint64_t kHugetlb = 1U << 17;
inline constexpr uint64_t kUnevictable = 1U << 18;
inline constexpr uint64_t kPoisoned = 1U << 19;
inline constexpr uint64_t kNoPage = 1U << 20;
inline constexpr uint64_t kOffline = 1U << 23;
inline constexpr uint64_t kZeroPage = 1U << 24;
inline constexpr uint64_t kPageTable = 1U << 26;
inline constexpr uint64_t kReserved = uint64_t{1} << 32;

// Those that a snapshot's census keeps.
inline constexpr uint64_t kCounted =
    kUptodate | kLru | kSlab | kBuddy | kMapped | kAnon | kSwapCache | kSwapBacked | kHugetlb |
    kUnevictable | kPoisoned | kNoPage | kOffline | kZeroPage | kPageTable | kReserved;

}  // namespace kmem::page_flag
