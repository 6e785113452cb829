#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kmem {

enum class FunctionRole : uint8_t {
  kOrdinary,
  kPageAllocator,
  kSlabAllocator,
  kHelper,  // Allocates for its caller: kstrdup, vmalloc, the skb and DMA allocators, mempools.
  kTracer,  // Only takes note of the allocation.
  kInterruptEntry,  // The frames beyond it were interrupted, and called nothing.
};

// It is outside the allocators themselves, so it can be a page's call site.
constexpr bool IsCaller(FunctionRole role) {
  return role != FunctionRole::kPageAllocator && role != FunctionRole::kSlabAllocator &&
         role != FunctionRole::kTracer;
}

// By name alone. It tries some hundred patterns, so keep the answer.
FunctionRole RoleOfFunction(std::string_view function);

// "foo" for "foo.isra.0", "foo.cold" and ppc64's ".foo".
std::string_view WithoutCompilerSuffix(std::string_view symbol);
// Also without what the ABI and allocation profiling add: "alloc_pages" for "__alloc_pages_noprof".
std::string_view BareFunctionName(std::string_view function);

struct NamedFrame {
  std::string_view function;         // With no offset; empty if only the address is known.
  std::string_view module;           // Empty for the kernel itself.
  std::optional<FunctionRole> role;  // If the caller has it at hand.
};

// Chooses an allocation's owner: the code to show a person first.
class OwnerRule {
 public:
  // `more_helpers` are glob patterns of the user's own wrappers, in modules too.
  explicit OwnerRule(std::vector<std::string> more_helpers = {})
      : more_helpers_(std::move(more_helpers)) {}

  // The index in `stack`, which is innermost first, of the first frame in a module; failing that,
  // of the first outside the allocators and helpers. Empty if the stack ends inside those.
  // What an interrupt interrupted does not count.
  std::optional<size_t> FindOwner(std::span<const NamedFrame> stack) const;

 private:
  std::vector<std::string> more_helpers_;
};

}  // namespace kmem
