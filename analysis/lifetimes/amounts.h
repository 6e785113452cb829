#pragma once

#include <cstdint>
#include <initializer_list>

namespace kmem {

// The sum, or the largest number where that would wrap, so that no part outgrows its whole.
constexpr uint64_t SaturatingSum(uint64_t a, uint64_t b) { return a + b < a ? UINT64_MAX : a + b; }

// The sums of any set of allocations, in every view. allocations = frees + inferred_frees +
// outstanding, and bytes_allocated = bytes_freed + bytes_outstanding. Bytes are 0 for the pages of
// a capture that does not know its page size.
struct Amounts {
  uint64_t allocations = 0;
  uint64_t frees = 0;  // Allocations whose last part a free event ended.
  uint64_t inferred_frees = 0;
  uint64_t outstanding = 0;
  uint64_t pingpong = 0;  // Frees on another CPU than the allocation.
  uint64_t bytes_requested = 0;
  uint64_t bytes_allocated = 0;
  uint64_t bytes_wasted = 0;  // An allocation that got less than it asked for wastes nothing.
  uint64_t bytes_freed = 0;
  uint64_t bytes_outstanding = 0;

  constexpr void Add(const Amounts& more) {
    for (const auto sum :
         {&Amounts::allocations, &Amounts::frees, &Amounts::inferred_frees, &Amounts::outstanding,
          &Amounts::pingpong, &Amounts::bytes_requested, &Amounts::bytes_allocated,
          &Amounts::bytes_wasted, &Amounts::bytes_freed, &Amounts::bytes_outstanding}) {
      this->*sum = SaturatingSum(this->*sum, more.*sum);
    }
  }
  bool operator==(const Amounts&) const = default;
};

}  // namespace kmem
