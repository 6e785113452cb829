#include "kmem/analysis/views/allocation_profile.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>

#include "kmem/analysis/views/trust.h"

namespace kmem {
namespace {

// Makes a recorded stack end at its allocation's call site.
class StackTrimmer {
 public:
  explicit StackTrimmer(Replay& replay)
      : catalog_(replay.catalog()),
        allocator_frames_(replay.allocator_frames()),
        is_allocator_(catalog_.site_count()) {}

  std::vector<SiteId> Sites(StackId stack_id, SiteId site, bool full_stacks) {
    const std::span<const SiteId> stack = catalog_.stack(stack_id);
    size_t kernel_frames = 0;
    while (kernel_frames < stack.size() && !catalog_.site(stack[kernel_frames]).user) {
      ++kernel_frames;
    }
    if (full_stacks && kernel_frames != 0) return {stack.begin(), stack.end()};

    const std::span<const SiteId> callers =
        stack.subspan(FirstCaller(stack.first(kernel_frames), catalog_.site(site)));
    std::vector<SiteId> sites(callers.size() + 1, site);
    std::copy(callers.begin(), callers.end(), sites.begin() + 1);
    return sites;
  }

 private:
  // The index of the frame that called the call site's function.
  size_t FirstCaller(std::span<const SiteId> stack, const Site& site) {
    for (size_t i = 0; site.address && i < stack.size(); ++i) {
      if (catalog_.site(stack[i]).address == site.address) return i + 1;
    }
    // Text traces name a frame and give no address.
    for (size_t i = 0; !site.location.symbol.empty() && i < stack.size(); ++i) {
      if (catalog_.site(stack[i]).location.symbol == site.location.symbol) return i + 1;
    }
    // The unwinder missed the call site, or stopped short of it.
    size_t first = 0;
    while (first < stack.size() && IsAllocator(stack[first])) ++first;
    return first;
  }

  bool IsAllocator(SiteId site) {
    std::optional<bool>& known = is_allocator_[site];
    if (!known) known = allocator_frames_.IsAllocator(catalog_.site(site).location.symbol);
    return *known;
  }

  const Catalog& catalog_;
  const AllocatorFrames& allocator_frames_;
  std::vector<std::optional<bool>> is_allocator_;  // By site.
};

void MergeEqualStacks(std::vector<AllocationProfile::Stack>& stacks) {
  std::sort(stacks.begin(), stacks.end(),
            [](const auto& a, const auto& b) { return OutermostOrder(a.frames, b.frames); });
  size_t kept = 0;
  for (AllocationProfile::Stack& stack : stacks) {
    if (kept != 0 && stacks[kept - 1].frames == stack.frames) {
      stacks[kept - 1].amounts.Add(stack.amounts);
    } else {
      std::swap(stacks[kept++], stack);
    }
  }
  stacks.resize(kept);
}

void RequireGraphWeight(Replay& replay, Allocator allocator, GraphWeight weight) {
  if (HasGraphWeight(replay, allocator, weight)) return;
  if (weight == GraphWeight::kWaste) {
    throw UsageError("only slab allocations have waste; use --slab, or another --weight");
  }
  throw Error(replay.capture().name() +
              ": the page size is unknown, so pages have no bytes; give --page-size, or use "
              "--weight hits");
}

}  // namespace

std::string_view GraphWeightName(GraphWeight weight) {
  constexpr std::string_view kNames[] = {"bytes", "waste", "outstanding", "hits"};
  return kNames[static_cast<size_t>(weight)];
}

uint64_t StackAmounts::Get(GraphWeight weight) const {
  const uint64_t by_weight[] = {bytes, bytes_wasted, bytes_outstanding, hits};
  return by_weight[static_cast<size_t>(weight)];
}

void StackAmounts::Add(const StackAmounts& other) {
  hits += other.hits;
  bytes = AddWeights(bytes, other.bytes);
  bytes_wasted = AddWeights(bytes_wasted, other.bytes_wasted);
  outstanding += other.outstanding;
  bytes_outstanding = AddWeights(bytes_outstanding, other.bytes_outstanding);
}

std::vector<CallPath> AllocationProfile::Paths(GraphWeight weight) const {
  std::vector<CallPath> paths;
  paths.reserve(stacks.size());
  for (const Stack& stack : stacks) paths.push_back({stack.frames, stack.amounts.Get(weight)});
  return paths;
}

std::vector<Notice> AllocationProfile::Notices(Replay& replay, GraphWeight weight) const {
  const bool slab = allocator == Allocator::kSlab;
  std::vector<Notice> notices;
  NoteUnrecorded(replay, {.slab = slab, .page = !slab}, notices);
  if (weight == GraphWeight::kOutstanding) NoteUnseenFrees(replay, allocator, notices);
  if (without_stack.hits == 0) return notices;
  notices.push_back(
      {"no_stacks",
       fmt::format("{} of {} {} allocations have no stack, and count under {}{}",
                   without_stack.hits, total.hits, slab ? "slab" : "page",
                   slab ? "their call site alone" : "[unknown]",
                   without_stack.hits == total.hits ? "; record with -g to get stacks" : "")});
  return notices;
}

struct StackObserver::State {
  struct Sum {
    StackId stack = 0;
    SiteId site = 0;
    StackAmounts amounts;
  };
  struct Sums {
    boost::unordered_flat_map<uint64_t, size_t> index;
    std::vector<Sum> all;  // As first seen, so that nothing depends on the hash.
  };

  StackAmounts& At(const Allocation& allocation, const Origin& origin) {
    Sums& sums = origin.allocator() == Allocator::kSlab ? slab : page;
    const auto [entry, added] =
        sums.index.try_emplace(uint64_t{allocation.stack} << 32 | origin.site, sums.all.size());
    if (added) sums.all.push_back({allocation.stack, origin.site});
    return sums.all[entry->second].amounts;
  }

  Replay& replay;
  Sums slab;
  Sums page;
};

StackObserver::StackObserver(Replay& replay) : state_(std::make_unique<State>(State{replay})) {}
StackObserver::~StackObserver() = default;

void StackObserver::OnAllocate(const Allocation& allocation, const Origin& origin) {
  const uint64_t bytes = origin.bytes_allocated;
  state_->At(allocation, origin)
      .Add({.hits = 1,
            .bytes = bytes,
            .bytes_wasted = bytes - std::min(bytes, origin.bytes_requested)});
}

void StackObserver::OnOutstanding(const Allocation& allocation, const Origin& origin,
                                  Portion portion) {
  state_->At(allocation, origin).Add({.outstanding = 1, .bytes_outstanding = portion.bytes});
}

AllocationProfile StackObserver::Profile(Allocator allocator, bool full_stacks,
                                         FrameTable& frames) const {
  AllocationProfile profile{.allocator = allocator};
  StackTrimmer trimmer(state_->replay);
  for (const State::Sum& sum : (allocator == Allocator::kSlab ? state_->slab : state_->page).all) {
    profile.stacks.push_back(
        {frames.FramesOf(trimmer.Sites(sum.stack, sum.site, full_stacks)), sum.amounts});
    profile.total.Add(sum.amounts);
    if (sum.stack == 0) profile.without_stack.Add(sum.amounts);
  }
  MergeEqualStacks(profile.stacks);
  return profile;
}

Allocator DefaultAllocator(const Replay& replay) {
  const bool pages_alone = !replay.Recorded(Allocator::kSlab) && replay.Recorded(Allocator::kPage);
  return pages_alone ? Allocator::kPage : Allocator::kSlab;
}

bool HasGraphWeight(Replay& replay, Allocator allocator, GraphWeight weight) {
  if (allocator == Allocator::kSlab || weight == GraphWeight::kHits) return true;
  return weight != GraphWeight::kWaste && replay.capture().facts().target.page_size.has_value();
}

std::vector<AllocationProfile> MakeAllocationProfiles(Replay& replay,
                                                      const std::vector<Allocator>& allocators,
                                                      GraphWeight weight, bool full_stacks,
                                                      FrameTable& frames) {
  LifetimeOptions needs{.slab = false, .page = false, .stacks = true};
  for (const Allocator allocator : allocators) {
    RequireGraphWeight(replay, allocator, weight);
    (allocator == Allocator::kSlab ? needs.slab : needs.page) = true;
  }
  StackObserver observer(replay);
  replay.Run({&observer}, needs);
  std::vector<AllocationProfile> profiles;
  profiles.reserve(allocators.size());
  for (const Allocator allocator : allocators) {
    profiles.push_back(observer.Profile(allocator, full_stacks, frames));
  }
  return profiles;
}

}  // namespace kmem
