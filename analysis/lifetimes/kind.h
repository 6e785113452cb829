#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace kmem {

// An allocator, and the index of its row in kKinds.
enum class Kind : uint8_t { kSlab, kPage, kVmalloc, kPercpu };

// What an event means, whichever name its kernel gave it.
enum class EventRole : uint8_t {
  kOther,
  kKmalloc,
  kCacheAlloc,
  kKfree,
  kCacheFree,
  kPageAlloc,
  kPageFree,
  kPageFreeBatched,  // Repeats a kPageFree.
  kPageFallback,     // mm_page_alloc_extfrag
  kBulkFree,         // Of one slab object, from a cache or from kmalloc.
  kRcuFree,          // Gives up a slab object or an area, whose real free may follow.
  kPageMove,
  kVmalloc,
  kVfree,
  kPercpuAlloc,
  kPercpuFree,
};

struct KindInfo {
  // An event that allocates, and the one that usually ends what it began.
  struct Calls {
    EventRole allocates = EventRole::kOther;
    EventRole frees = EventRole::kOther;
  };
  struct Fields {
    const char* address = "";
    const char* requested = "";
    const char* allocated = "";
  };

  Kind kind;
  const char* key;          // In options and JSON.
  const char* adjective;    // "Page peak"
  const char* title;        // "Pages: 2 MiB"
  const char* things;       // "Outstanding pages"
  const char* unit;         // "in 1 block"
  const char* count_title;  // Above a column that counts them.
  std::array<Calls, 2> calls;
  // Its addresses are pfns, and a block may be freed in pieces. Otherwise they are pointers to
  // objects that go whole, and `fields` names what the events call them and their sizes.
  bool in_page_frames = false;
  Fields fields;
  std::optional<Kind> backed_by;  // Its memory is also an allocation of that kind.
  bool always_shown = false;      // Reports have its keys even if it was not recorded.
};

inline constexpr std::array kKinds = {
    KindInfo{.kind = Kind::kSlab,
             .key = "slab",
             .adjective = "Slab",
             .title = "Slab",
             .things = "slab objects",
             .unit = "object",
             .count_title = "Objects",
             .calls = {{{EventRole::kKmalloc, EventRole::kKfree},
                        {EventRole::kCacheAlloc, EventRole::kCacheFree}}},
             .fields = {"ptr", "bytes_req", "bytes_alloc"},
             .backed_by = Kind::kPage,
             .always_shown = true},
    KindInfo{.kind = Kind::kPage,
             .key = "page",
             .adjective = "Page",
             .title = "Pages",
             .things = "pages",
             .unit = "block",
             .count_title = "Blocks",
             .calls = {{{EventRole::kPageAlloc, EventRole::kPageFree}}},
             .in_page_frames = true,
             .always_shown = true},
    KindInfo{.kind = Kind::kVmalloc,
             .key = "vmalloc",
             .adjective = "Vmalloc",
             .title = "Vmalloc",
             .things = "vmalloc areas",
             .unit = "area",
             .count_title = "Areas",
             .calls = {{{EventRole::kVmalloc, EventRole::kVfree}}},
             .fields = {"ptr", "bytes_req", "bytes_alloc"},
             .backed_by = Kind::kPage},
    KindInfo{.kind = Kind::kPercpu,
             .key = "percpu",
             .adjective = "Per-CPU",
             .title = "Per-CPU",
             .things = "per-CPU objects",
             .unit = "object",
             .count_title = "Objects",
             .calls = {{{EventRole::kPercpuAlloc, EventRole::kPercpuFree}}},
             .fields = {"ptr", "size", "bytes_alloc"},
             .backed_by = Kind::kPage},
};

constexpr const KindInfo& InfoOf(Kind kind) { return kKinds[static_cast<size_t>(kind)]; }

// What an event does to the lifetimes of a kind.
struct Effect {
  Kind kind = Kind::kSlab;
  bool allocates = false;
};
constexpr std::optional<Effect> EffectOf(EventRole role) {
  if (role == EventRole::kOther) return std::nullopt;
  if (role == EventRole::kBulkFree || role == EventRole::kRcuFree) return Effect{Kind::kSlab};
  if (role == EventRole::kPageMove) return Effect{Kind::kPage};
  for (const KindInfo& info : kKinds) {
    for (const auto& [allocates, frees] : info.calls) {
      if (role == allocates || role == frees) return Effect{info.kind, role == allocates};
    }
  }
  return std::nullopt;
}

// A free that takes what kmalloc gave.
constexpr bool EndsKmalloc(EventRole role) {
  return role == EventRole::kKfree || role == EventRole::kBulkFree || role == EventRole::kRcuFree;
}

// All kinds, unless it is made from one or by None.
class KindSet {
 public:
  constexpr KindSet() = default;
  constexpr KindSet(Kind kind) : bits_(Bit(kind)) {}  // NOLINT(google-explicit-constructor)
  static constexpr KindSet None() {
    KindSet none;
    none.bits_ = 0;
    return none;
  }

  constexpr bool Has(Kind kind) const { return (bits_ & Bit(kind)) != 0; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr void Add(KindSet more) { bits_ |= more.bits_; }
  // Whether an event in that role can change the lifetimes of one of these.
  constexpr bool ChangedBy(EventRole role) const {
    const std::optional<Effect> effect = EffectOf(role);
    return effect && (Has(effect->kind) || (role == EventRole::kRcuFree && Has(Kind::kVmalloc)));
  }
  constexpr bool operator==(const KindSet&) const = default;
  std::vector<Kind> List() const {
    std::vector<Kind> kinds;
    for (const KindInfo& info : kKinds) {
      if (Has(info.kind)) kinds.push_back(info.kind);
    }
    return kinds;
  }

 private:
  static constexpr uint32_t Bit(Kind kind) { return uint32_t{1} << static_cast<uint32_t>(kind); }

  uint32_t bits_ = (uint32_t{1} << kKinds.size()) - 1;
};

template <typename T>
struct PerKind {
  T& operator[](Kind kind) { return values[static_cast<size_t>(kind)]; }
  const T& operator[](Kind kind) const { return values[static_cast<size_t>(kind)]; }

  std::array<T, kKinds.size()> values{};
};

}  // namespace kmem
