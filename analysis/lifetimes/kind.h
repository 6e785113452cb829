#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace kmem {

// An allocator, and the index of its row in kKinds.
enum class Kind : uint8_t { kSlab, kPage };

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
             .backed_by = Kind::kPage},
    KindInfo{.kind = Kind::kPage,
             .key = "page",
             .adjective = "Page",
             .title = "Pages",
             .things = "pages",
             .unit = "block",
             .count_title = "Blocks",
             .calls = {{{EventRole::kPageAlloc, EventRole::kPageFree}}},
             .in_page_frames = true},
};

constexpr const KindInfo& InfoOf(Kind kind) { return kKinds[static_cast<size_t>(kind)]; }

// What an event does to the lifetimes of a kind.
struct Effect {
  Kind kind = Kind::kSlab;
  bool allocates = false;
};
constexpr std::optional<Effect> EffectOf(EventRole role) {
  if (role == EventRole::kOther) return std::nullopt;
  for (const KindInfo& info : kKinds) {
    for (const auto& [allocates, frees] : info.calls) {
      if (role == allocates || role == frees) return Effect{info.kind, role == allocates};
    }
  }
  return std::nullopt;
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
