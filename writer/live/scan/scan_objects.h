#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kmem/format/scan.h"

namespace kmem {

// An outstanding allocation, or a stretch of frames that is left of one. There may be millions.
struct ScanObject {
  uint64_t address = 0;  // For pages, the first pfn.
  uint32_t size = 0;     // In bytes, or for pages in frames.
  uint32_t group = 0;    // The same for those of one stack, size and flags.
  // As ScannedObject::referrer. Until something points to it, a hash of its content.
  uint32_t referrer = 0;
  ScanState state = ScanState::kUnreferenced;  // Until the scan knows better.
  ScanKind kind = ScanKind::kSlab;
  // What the watch saw: 0, or a ScanState. Its thread writes it.
  uint8_t touched = 0;
  bool is_behind : 1 = false;       // This pass has come by it.
  bool has_no_links : 1 = false;    // It pointed to no other then.
  bool is_from_symbol : 1 = false;  // Its referrer is one.
  bool is_named : 1 = false;        // Some word is its physical address.
  uint8_t confirmations : 2 = 0;    // Passes that were sure that it is allocated.

  bool Contains(uint64_t other) const { return other - address < size; }
  ScanState watched() const { return ScanState{__atomic_load_n(&touched, __ATOMIC_RELAXED)}; }
};
static_assert(sizeof(ScanObject) == 24);

class ScanObjects {
 public:
  // Only the memory that is used becomes resident.
  explicit ScanObjects(size_t most);

  void Add(const ScanObject& object) { all_.push_back(object); }
  void Sort();  // After the last Add.

  std::span<ScanObject> all() { return all_; }
  std::span<ScanObject> of(ScanKind kind) { return by_kind_[static_cast<size_t>(kind)]; }
  ScanObject* Find(ScanKind kind, uint64_t address);
  // Those that overlap the range. Only this may be called from another thread.
  std::span<ScanObject> Within(ScanKind kind, uint64_t address, uint64_t size);

 private:
  std::vector<ScanObject> all_;
  std::array<std::span<ScanObject>, 4> by_kind_;
  // Pointers come in runs, so the slab objects of the frames that were asked for last are at hand.
  struct Near {
    uint64_t frame = 0;
    std::span<ScanObject> objects;
  };
  std::vector<Near> near_ = std::vector<Near>(4096);
};

}  // namespace kmem
