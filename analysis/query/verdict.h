#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/blind_spots.h"
#include "kmem/analysis/lifetimes/scan_tally.h"
#include "kmem/analysis/query/growth.h"
#include "kmem/analysis/query/owner_sums.h"

namespace kmem {

// In the order in which suspects are listed.
enum class Verdict : uint8_t { kUnreferenced, kGrowing, kUnsure, kReclaimable, kProcess, kSteady };
inline constexpr std::array kVerdictNames = {"unreferenced", "growing", "unsure",
                                             "reclaimable",  "process", "steady"};

struct Reason {
  std::string_view key;
  std::string_view message;

  bool operator==(const Reason&) const = default;
};

inline constexpr Reason kLostEventsReason{
    "lost_events",
    "Events were lost, and a lost free looks like a leak; record with larger buffers (-m)"};
inline constexpr Reason kOwnOnlyReason{
    "own_only", "Frees by other tasks were not recorded; record with -a, or without --own-only"};

// What a recording as a whole can show.
struct Evidence {
  KindSet recorded;
  PerKind<std::vector<Reason>> missing_frees;
  std::vector<UnseenCalls> blind_spots;
  enum class Source : uint8_t { kEvents, kOneMoment, kKmemleak } source = Source::kEvents;
};

// What is known of the memory of one owner that can leak.
struct OwnerCase {
  const OwnerSum& sum;
  Growth growth;
  bool has_no_owner = false;
  bool may_be_cached = false;  // All that it has would fit the CPUs' caches of skb heads.
  // It has the pages or the records of these kinds, which were not recorded themselves.
  KindSet backs = KindSet::None();
  // Objects whose like are mostly seen to be freed have no hidden way to go.
  uint64_t slab_bytes_seldom_freed = 0;
  uint64_t older_freed = 0;      // By the code that frees the owner's objects.
  uint64_t older_reused = 0;     // As Levels::reuses_of_older.
  uint64_t long_held_freed = 0;  // As Levels has these two.
  uint64_t kept_since_carry = 0;
  std::optional<ScanCounts> scan;
};

struct Judgement {
  Verdict verdict = Verdict::kSteady;
  std::vector<Reason> reasons;
};

Judgement JudgeOwner(const OwnerCase& owner, const Evidence& evidence);

}  // namespace kmem
