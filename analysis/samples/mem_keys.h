#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "kmem/analysis/samples/mem_samples.h"

namespace kmem {

// What is known of a sample, worked out when first asked for: a report names only what it shows.
class MemFacts {
 public:
  // All must outlive this object.
  MemFacts(const MemSample& sample, Replay& replay, const SlabObjectIndex& objects)
      : sample_(sample), replay_(replay), objects_(objects) {}

  const MemSample& sample() const { return sample_; }
  const Site& Code() { return replay_.catalog().site(SampleSite(sample_, replay_.catalog())); }
  const Location& Data();
  std::optional<SlabObjectIndex::Place> Object() const;
  std::optional<std::string> AllocationSite() const;
  std::optional<std::string> Comm() const;

 private:
  const MemSample& sample_;
  Replay& replay_;
  const SlabObjectIndex& objects_;
  std::optional<Location> data_;
};

// A cell that rows can be grouped and ordered by. The first alternative is unknown.
using MemCell = std::variant<std::monostate, bool, uint64_t, std::string>;

// One of the keys that `mem --sort` takes.
struct MemKey {
  std::string_view name;
  std::string_view title;
  MemCell (*cell)(MemFacts& facts);
  bool needs_objects = false;
};

std::span<const MemKey> MemKeys();
// Throws UsageError for an unknown name.
const MemKey& FindMemKey(std::string_view name);

}  // namespace kmem
