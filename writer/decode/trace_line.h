#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "kmem/writer/decode/trace_header.h"

namespace kmem {

// One entry of a trace, as the kernel, trace-cmd or perf prints it:
//   [HEADER] [(+DELTA)] [PERIOD] [[SYSTEM:]EVENT:] BODY
// function_graph has the event and its body between "/*" and "*/".
struct TraceLine {
  TraceHeader header;
  uint64_t period = 1;
  std::string_view system;  // Only perf prints it.
  std::string_view event;   // Empty for "<stack trace>" and the like, which is then the body.
  std::string_view body;
  bool kmem = false;  // The event is one of the allocators'.
};

// `text` is trimmed, and has no prefix. Only a kmem event is known without a header.
std::optional<TraceLine> ParseTraceLine(std::string_view text);

// The allocators' events of every age, but for further ones that start with "mm_page_".
inline constexpr auto kKmemEventNames = std::to_array<std::string_view>(
    {"kmalloc", "kfree", "kmem_cache_alloc", "kmem_cache_free", "kmalloc_node",
     "kmem_cache_alloc_node", "mm_page_alloc", "mm_page_free", "mm_page_free_batched",
     "mm_page_free_direct", "mm_pagevec_free", "mm_page_alloc_extfrag", "mm_page_alloc_zone_locked",
     "mm_page_pcpu_drain"});

inline bool IsPercpuEventName(std::string_view event) {
  return event == "percpu_alloc_percpu" || event == "percpu_free_percpu";
}

}  // namespace kmem
