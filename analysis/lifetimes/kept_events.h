#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "kmem/format/batch.h"
#include "kmem/format/history.h"
#include "kmem/format/page_layout.h"

namespace kmem {

// All of an allocation's event that it shares with others, under a number, for as long as no batch
// has it. User stacks are left out: they would need the mappings and binaries of dead processes.
class KeptEvents {
 public:
  struct Source {
    SchemaId schema = 0;
    std::vector<uint64_t> values;  // Those that are no integers index `strings`.
    std::vector<std::string> strings;
    std::vector<uint64_t> stack;

    auto operator<=>(const Source&) const = default;
  };
  struct Doer {
    int32_t pid = kUnknownPid;
    int32_t tid = kUnknownPid;
    std::string comm;
    std::string cgroup;

    auto operator<=>(const Doer&) const = default;
  };

  // Both must outlive it. Without a history, all tasks are one.
  KeptEvents(const SchemaSet& schemas, const History* history)
      : schemas_(schemas), history_(history) {}

  void BeginBatch(const Batch& batch);
  uint32_t Mark(const Batch& batch, const Event& event);
  uint32_t Mark(const Source& source, const Doer& doer);

  uint32_t source_number(uint32_t mark) const { return marks_[mark].first; }
  const Source& source(uint32_t mark) const { return *sources_[marks_[mark].first]; }
  const Doer& doer(uint32_t mark) const { return *doers_[marks_[mark].second]; }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;
  struct TimedDoer {
    uint32_t number = kNone;
    uint64_t until_ns = 0;
  };

  uint32_t MarkOf(uint32_t source, uint32_t doer);

  const SchemaSet& schemas_;
  const History* history_;
  std::map<Source, uint32_t> source_numbers_;
  std::vector<const Source*> sources_;
  std::map<Doer, uint32_t> doer_numbers_;
  std::vector<const Doer*> doers_;
  boost::unordered_flat_map<uint64_t, uint32_t> mark_numbers_;
  std::vector<std::pair<uint32_t, uint32_t>> marks_;
  // Of the batch in hand.
  std::vector<uint32_t> by_shape_;
  std::vector<TimedDoer> by_task_;
};

// An outstanding allocation, or an aligned piece of a block.
struct KeptAllocation {
  uint64_t time_ns = 0;
  uint64_t address = 0;
  uint32_t mark = 0;
  uint32_t cpu : 20 = 0;  // Plus 1.
  uint32_t order : 8 = 0;
  uint32_t kind : 4 = 0;
};

// Makes events of them again. They must be in time order.
void MakeKeptBatch(std::span<const KeptAllocation> allocations, const KeptEvents& kept,
                   const SchemaSet& schemas, const std::optional<PageLayout>& layout, Batch& batch);

}  // namespace kmem
