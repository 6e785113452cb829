#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kmem/format/page_layout.h"
#include "kmem/writer/decode/tracepoint_format.h"
#include "kmem/writer/live/bpf/bpf_types.h"
#include "kmem/writer/live/bpf/layout.h"

namespace kmem {

// Has the program read the slab cache that its argument `index` points to.
void ConfigureBpfCache(const BpfTypes& types, uint32_t index, bool with_sizes, BpfConfig& config);
std::string_view BpfCacheName(const BpfFull& record);

// A raw tracepoint gives its arguments, and not the fields that the kernel makes of them. This
// works out which is which from the format and the arguments' types, and makes the fields.
// common_flags and common_preempt_count are not among the arguments, so its schema lacks them.
class BpfTracepoint {
 public:
  // Throws Error if any field or argument is not understood. `pages` is null if it is unknown.
  BpfTracepoint(const TracepointFormat& format, const BpfTypes& types, const PageLayout* pages);

  const Schema& schema() const { return schema_; }
  const BpfConfig& config() const { return config_; }  // With what concerns the arguments.

  // The address field, from BpfBrief::address.
  uint64_t Address(uint64_t argument) const {
    if (page_bytes_ == 0) return argument;
    return argument == 0 ? UINT64_MAX : (argument - first_page_) / page_bytes_;
  }
  // Sets parts.values and parts.strings, which point into `record`.
  void Decode(const BpfFull& record, uint64_t address, EventParts& parts) const;

 private:
  enum class Origin { kArgument, kName, kObjectSize, kSize, kAccounted };
  struct Source {
    Origin origin = Origin::kArgument;
    uint32_t argument = 0;
  };

  void MatchFields(const std::vector<BpfTypes::Parameter>& parameters, const BpfTypes& types);
  void LearnPages(const PageLayout* pages);
  void LearnAccounting(const BpfTypes& types);
  [[noreturn]] void Refuse() const;

  Schema schema_;
  BpfConfig config_{};
  std::vector<Source> sources_;  // For each field.
  uint64_t page_bytes_ = 0;      // Of a struct page, if the address is a pfn.
  uint64_t first_page_ = 0;
  uint32_t gfp_argument_ = 0;
  uint64_t accounted_gfp_ = 0;
  uint64_t accounted_cache_ = 0;
};

}  // namespace kmem
