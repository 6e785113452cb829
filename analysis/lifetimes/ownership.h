#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/catalog.h"

namespace kmem {

// Whether the kernel ends an allocation's life without its owner's doing.
enum class MemoryUse : uint8_t {
  kOwn,          // It does not, so this memory can leak.
  kReclaimable,  // Under pressure.
  kProcess,      // With a process or a tmpfs file.
  kPinned,       // As kOwn, though it is of a cache that is usually reclaimable.
};

struct Ownership {
  SiteId owner = SiteId::kUnknown;
  MemoryUse use = MemoryUse::kOwn;

  bool operator==(const Ownership&) const = default;
};

// Reads from a stack whose an allocation is, and what it is for.
class OwnerFinder {
 public:
  // `more_helpers` are as for OwnerRule.
  OwnerFinder(Catalog& catalog, std::vector<std::string> more_helpers)
      : catalog_(catalog), rule_(std::move(more_helpers)) {}

  Ownership Find(SiteId call_site, std::span<const uint64_t> kernel_stack, uint64_t time_ns);

 private:
  struct FrameUse {
    std::optional<MemoryUse> of_its_request;  // If it is the one that asks for the memory.
    std::optional<MemoryUse> of_cache_entry;  // Of a dentry, inode or file page made below it.
  };

  void AddFrame(SiteId id);
  const FrameUse& UseOfFrame(size_t frame);
  MemoryUse UseOfFrames();

  Catalog& catalog_;
  OwnerRule rule_;
  ById<SiteId, std::optional<FrameUse>> uses_;
  // Of the stack in hand.
  std::vector<SiteId> sites_;
  std::vector<NamedFrame> frames_;
};

}  // namespace kmem
