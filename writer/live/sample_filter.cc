#include "kmem/writer/live/sample_filter.h"

#include <fmt/core.h>

#include <functional>

#include "kmem/format/bytes.h"
#include "kmem/format/probe_event.h"

namespace kmem {
namespace {

// A filter has no XOR, so each bit of the fold is spelled out. The kernel stops at the first that
// differs, which on average is the second. `is_large(bit)` is the test that waives one.
std::string FoldedBitsFilter(const Sampling& sampling, const char* field, uint32_t shift,
                             const std::function<std::string(uint32_t)>& is_large) {
  std::string all;
  for (uint32_t bit = 0; bit < sampling.bits; ++bit) {
    const auto has = [&](uint32_t higher) {
      return fmt::format("{} & {:#x}", field, uint64_t{1} << (shift + bit + higher));
    };
    const auto other_two = [&](bool differ) {
      return fmt::format(fmt::runtime(differ ? "(({0} && !({1})) || (!({0}) && {1}))"
                                             : "(({0} && {1}) || (!({0}) && !({1})))"),
                         has(Sampling::kNearShift), has(Sampling::kFarShift));
    };
    const bool odd = (sampling.seed >> bit & 1) != 0;
    const std::string waiver = is_large(bit);
    all += fmt::format("{0}(({1} && {2}) || (!({1}) && {3}){4})", bit == 0 ? "" : " && ", has(0),
                       other_two(!odd), other_two(odd), waiver.empty() ? "" : " || " + waiver);
  }
  return all;
}

}  // namespace

// Every failure is kept, and no request for or free of nothing.
std::string SlabSampleFilter(const Sampling& sampling, bool allocates) {
  const std::string sample =
      FoldedBitsFilter(sampling, "ptr", Sampling::kFrameShift, [](uint32_t bit) {
        return fmt::format("!(ptr & {:#x})", (uint64_t{2} << (Sampling::kFrameShift + bit)) - 1);
      });
  return allocates ? sample + " && ptr != 16" : "ptr > 16 && " + sample;
}

std::string PageSampleFilter(const Sampling& sampling, bool has_order, uint32_t pfn_bytes) {
  const std::string sample = FoldedBitsFilter(sampling, "pfn", 0, [&](uint32_t bit) {
    return has_order ? fmt::format("order > {}", bit) : "";
  });
  return fmt::format("({}) || pfn == {:#x}", sample, AllOnes(pfn_bytes));
}

bool ProbeEventIsInSample(const Sampling& sampling, const PageLayout* layout, const Schema& schema,
                          const NewEvent& event) {
  const auto is = [&](ProbeEvent probe) { return schema.name == InfoOf(probe).schema_name; };
  if (!schema.address_field) return true;
  const uint64_t address = event.values[*schema.address_field];
  if (is(ProbeEvent::kKfreeRcu) || is(ProbeEvent::kSlabAllocBulk) ||
      is(ProbeEvent::kSlabFreeBulk)) {
    return sampling.KeepsPointer(address);
  }
  if (!is(ProbeEvent::kPageAllocBulk) || layout == nullptr) return true;
  const std::optional<uint64_t> pfn = layout->PageToPfn(address);
  return pfn && sampling.KeepsBlock(*pfn, 0);
}

}  // namespace kmem
