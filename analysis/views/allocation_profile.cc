#include "kmem/analysis/views/allocation_profile.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/query/rollup.h"
#include "kmem/analysis/views/trust.h"

namespace kmem {
namespace {

// Makes a recorded stack end at its allocation's call site.
class StackTrimmer {
 public:
  explicit StackTrimmer(Replay& replay)
      : catalog_(replay.catalog()), allocator_frames_(replay.allocator_frames()) {}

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
  ById<SiteId, std::optional<bool>> is_allocator_;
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

void RequireGraphWeight(Replay& replay, Kind kind, GraphWeight weight) {
  if (HasGraphWeight(replay, kind, weight)) return;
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

uint64_t WeightOf(const Amounts& amounts, GraphWeight weight) {
  const uint64_t by_weight[] = {amounts.bytes_allocated, amounts.bytes_wasted,
                                amounts.bytes_outstanding, amounts.allocations};
  return by_weight[static_cast<size_t>(weight)];
}

void AllocationProfile::KeepHeaviest(uint64_t count, GraphWeight weight) {
  if (count >= stacks.size()) return;
  SortLargestFirst(stacks,
                   [weight](const Stack& stack) { return WeightOf(stack.amounts, weight); });
  stacks.resize(static_cast<size_t>(count));
  MergeEqualStacks(stacks);
}

std::vector<CallPath> AllocationProfile::Paths(GraphWeight weight) const {
  std::vector<CallPath> paths;
  paths.reserve(stacks.size());
  for (const Stack& stack : stacks)
    paths.push_back({stack.frames, WeightOf(stack.amounts, weight)});
  return paths;
}

std::vector<Notice> AllocationProfile::Notices(Replay& replay, GraphWeight weight) const {
  const KindInfo& info = InfoOf(kind);
  std::vector<Notice> notices;
  NoteUnrecorded(replay, kind, notices);
  if (weight == GraphWeight::kOutstanding) NoteUnseenFrees(replay, kind, notices);
  if (without_stack.allocations == 0) return notices;
  notices.push_back(
      {"no_stacks",
       fmt::format("{} of {} {} allocations have no stack, and count under {}{}",
                   without_stack.allocations, total.allocations, info.key,
                   info.in_page_frames ? "[unknown]" : "their call site alone",
                   without_stack.allocations == total.allocations ? "; record with -g to get stacks"
                                                                  : "")});
  return notices;
}

AllocationProfile ProfileOf(Replay& replay, const Ledger& ledger, Kind kind, bool full_stacks,
                            FrameTable& frames) {
  AllocationProfile profile{.kind = kind};
  StackTrimmer trimmer(replay);
  for (const EntryId id : ledger.ids()) {
    const Amounts amounts = ledger.amounts(id);
    if (ledger.origin(id).kind != kind || amounts.allocations == 0) continue;
    const StackId stack = ledger.key(id).stack;
    profile.stacks.push_back(
        {frames.FramesOf(trimmer.Sites(stack, ledger.origin(id).site, full_stacks)), amounts});
    profile.total.Add(amounts);
    if (stack == StackId::kNone) profile.without_stack.Add(amounts);
  }
  MergeEqualStacks(profile.stacks);
  return profile;
}

Kind DefaultKind(const Replay& replay) {
  for (const KindInfo& info : kKinds) {
    if (replay.Recorded(info.kind)) return info.kind;
  }
  return kKinds.front().kind;
}

bool HasGraphWeight(Replay& replay, Kind kind, GraphWeight weight) {
  if (!InfoOf(kind).in_page_frames || weight == GraphWeight::kHits) return true;
  return weight != GraphWeight::kWaste && replay.target().page_size.has_value();
}

std::vector<AllocationProfile> MakeAllocationProfiles(Replay& replay, KindSet kinds,
                                                      GraphWeight weight, bool full_stacks,
                                                      FrameTable& frames) {
  kinds = replay.Shown(kinds);
  for (const Kind kind : kinds.List()) RequireGraphWeight(replay, kind, weight);
  const LifetimeTotals totals = replay.Run(
      {},
      {.kinds = kinds, .details = {.stack = true}, .carried = weight == GraphWeight::kOutstanding});
  std::vector<AllocationProfile> profiles;
  for (const Kind kind : kinds.List()) {
    profiles.push_back(ProfileOf(replay, totals.ledger, kind, full_stacks, frames));
  }
  return profiles;
}

}  // namespace kmem
