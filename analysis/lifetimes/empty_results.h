#pragma once

#include <cstdint>
#include <span>

#include "kmem/analysis/lifetimes/filter.h"

namespace kmem {

// What it means that an allocator returned nothing.
enum class EmptyResult : uint8_t {
  kFailure,
  kVmallocFallback,  // kvmalloc's first attempt. It goes on to vmalloc, which fires no kmem event.
  kFirstReport,      // Of a large kmalloc, which fires again in its caller.
};

// `stack` is the event's kernel stack, innermost first, and may be empty.
EmptyResult ExplainEmptyResult(const OriginFacts& facts, std::span<const SiteId> stack);

}  // namespace kmem
