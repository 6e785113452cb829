#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/catalog.h"

namespace kmem {

// Knows the functions that only pass a page request on, so that a stack yields its real caller.
class AllocatorFrames {
 public:
  struct Caller {
    SiteId site{};  // Unknown if the stack is missing, or ends inside the allocators.
    bool for_slab = false;
    StackId for_vmalloc = StackId::kNone;  // As in Origin.
    // Of a stack that starts outside the allocators, as 32-bit ARM's may: its first frame.
    SiteId nearest{};
  };

  // `more` are glob patterns of the user's own wrappers.
  explicit AllocatorFrames(std::vector<std::string> more = {}) : more_(std::move(more)) {}

  const std::vector<std::string>& more() const { return more_; }
  bool IsAllocator(std::string_view function) const;
  Caller FindCaller(std::span<const uint64_t> kernel_stack, uint64_t time_ns,
                    Catalog& catalog) const;

 private:
  std::vector<std::string> more_;
};

// `call_site`, unless that is unknown or a wrapper of the per-CPU allocator and the stack knows
// more.
SiteId FindPercpuCaller(SiteId call_site, std::span<const uint64_t> kernel_stack, uint64_t time_ns,
                        Catalog& catalog);

// Who asked for a range of vmalloc's addresses; unknown if the stack does not say. Empty if it
// shows that the range is a mapping, which has no pages of its own.
std::optional<SiteId> FindRangeCaller(std::span<const uint64_t> kernel_stack, uint64_t time_ns,
                                      Catalog& catalog);

// Origin::backs, for an allocation of that kind.
std::optional<Kind> BackedKind(Kind kind, const AllocatorFrames::Caller& caller,
                               const Catalog& catalog);

}  // namespace kmem
