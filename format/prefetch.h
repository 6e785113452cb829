#pragma once

#include <cstddef>
#include <cstdint>

namespace kmem {

// Has the processor fetch the element `count` places after `item`, which need not exist. Its own
// guesses stop at the end of each page.
template <typename T>
[[gnu::always_inline]] inline void PrefetchBeyond(const T& item, size_t count) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(&item) + count * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace kmem
