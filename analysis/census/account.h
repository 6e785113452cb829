#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/census.h"
#include "kmem/analysis/names/owner_rule.h"
#include "kmem/format/facts.h"

namespace kmem {

struct VmallocCaller {
  CodeName code;
  uint64_t bytes = 0;
  uint64_t mapped_bytes = 0;
  uint64_t areas = 0;
};

struct MemoryOwner {
  CodeName code;
  OwnerSource source = OwnerSource::kPageOwner;
  std::optional<uint64_t> bytes;
  std::optional<uint64_t> objects;
};
const char* OwnerSourceName(OwnerSource source);

// Where the memory was at one moment, in bytes. Lists are sorted, largest first.
struct Account {
  Census census;  // What it was drawn from.
  uint64_t page_size = 0;
  BalanceSheet sheet;
  bool sheet_is_whole = false;  // meminfo has all its main counters.
  std::vector<SlabCache> caches;
  std::vector<VmallocCaller> vmalloc;
  std::vector<MemoryOwner> owners;
  std::vector<MemoryZone> zones;
  std::optional<uint64_t> dying_cgroups;
  std::vector<Notice> notices;

  // A counter of meminfo.
  std::optional<uint64_t> Counter(std::string_view name) const;
};

struct AccountRules {
  std::optional<uint64_t> page_size;  // Where the capture or the user gives it.
  OwnerRule owner_rule = OwnerRule();
};

Account MakeAccount(const Snapshot& snapshot, const AccountRules& rules);

// Fills the sheet from the census, once the account has its page size and its vmalloc rows.
void DrawBalanceSheet(Account& account);

// Whether areas of this caller are the stacks of tasks, as with CONFIG_VMAP_STACK.
bool AllocatesTaskStacks(const CodeName& caller);

// Whether the kernel gives this cache's objects back under pressure, if its name tells.
std::optional<bool> IsReclaimableCache(std::string_view name);

}  // namespace kmem
