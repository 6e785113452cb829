#include "kmem/analysis/lifetimes/empty_results.h"

#include "kmem/analysis/lifetimes/gfp_flags.h"

namespace kmem {
namespace {

bool IsKvmalloc(const Site& site) {
  const std::string_view name = BareFunctionName(site.location.symbol);
  return name.starts_with("kvmalloc") || name.starts_with("kvrealloc");
}

// Since Linux 6.15 the event names kvmalloc's caller. Its flags still tell: a request that may
// do I/O and so could wait, from which the right to wait was taken, and whose failure is no news.
bool HasFlagsOfKvmalloc(const OriginFacts& facts) {
  const auto has = [&](std::string_view flag) { return HasGfpFlag(facts, flag) == Match::kYes; };
  return has("__GFP_NOWARN") && has("__GFP_IO") && !has("__GFP_DIRECT_RECLAIM");
}

}  // namespace

EmptyResult ExplainEmptyResult(const OriginFacts& facts, std::span<const SiteId> stack) {
  const Origin& origin = facts.origin;
  const uint64_t page_size = facts.target.page_size.value_or(4096);
  const bool is_kmalloc = origin.role == EventRole::kKmalloc;
  // kvmalloc does not fall back for a page or less.
  if (is_kmalloc ? origin.bytes_requested <= page_size : origin.order == 0) {
    return EmptyResult::kFailure;
  }
  const std::string_view caller = facts.site().location.symbol;
  if (is_kmalloc && origin.bytes_requested > 2 * page_size && caller.ends_with("_noprof") &&
      BareFunctionName(caller).starts_with("kmalloc")) {
    return EmptyResult::kFirstReport;
  }
  if (is_kmalloc && (IsKvmalloc(facts.site()) || HasFlagsOfKvmalloc(facts))) {
    return EmptyResult::kVmallocFallback;
  }
  for (const SiteId id : stack) {
    const Site& frame = facts.catalog.site(id);
    if (IsKvmalloc(frame)) return EmptyResult::kVmallocFallback;
    if (IsCaller(frame.role)) break;
  }
  return EmptyResult::kFailure;
}

}  // namespace kmem
