#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kmem {

// What a scan of the target's memory found: section 3.11 of spec/FORMAT.md.
enum class ScanState : uint8_t { kUnknown, kFreed, kReferenced, kUnreferenced };
enum class ScanKind : uint8_t { kSlab, kPage, kVmalloc, kPercpu };

// Where a pointer to an object lies.
struct Referrer {
  std::string place;  // "symbol", "slab", "vmalloc", "pages" or "page_struct".
  std::string name;   // Of the symbol, the cache, or the function that made the area.
  std::string module;
  // One of the outstanding objects that lie there, which tells their owner; 0 if it is older.
  ScanKind holder_kind = ScanKind::kSlab;
  uint64_t holder = 0;

  auto operator<=>(const Referrer&) const = default;
};

struct ScannedObject {
  uint64_t address = 0;  // For pages, the first pfn.
  uint32_t frames = 0;   // Of pages.
  ScanKind kind = ScanKind::kSlab;
  ScanState state = ScanState::kUnknown;
  uint32_t referrer = 0;  // One more than its index, or 0.

  bool operator==(const ScannedObject&) const = default;
};

struct ScanPart {
  static constexpr size_t kMostObjects = size_t{1} << 20;
  static constexpr size_t kMostReferrers = size_t{1} << 16;

  std::vector<Referrer> referrers;
  std::vector<ScannedObject> objects;

  bool operator==(const ScanPart&) const = default;
};

std::string EncodeScanPart(const ScanPart& part);
ScanPart DecodeScanPart(std::string_view bytes);  // Throws Error.

}  // namespace kmem
