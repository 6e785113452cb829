// Free pages, slabs, page tables and users' pages each have a flag. The *plain* pages have none:
// those that drivers took, but also those behind vmalloc and others that some counter gives.
#include "kmem/analysis/census/driver_pages.h"

#include <algorithm>
#include <array>

#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/page_flags.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

struct FlaggedBytes {
  uint64_t managed = 0;  // All that is neither a hole, nor set aside, nor lent to a hypervisor.
  uint64_t free = 0;
  uint64_t slab = 0;
  uint64_t page_tables = 0;
  uint64_t plain = 0;
};

// Nothing if a line cannot be read, since its pages might be of any kind.
std::optional<FlaggedBytes> SumPageFlags(std::string_view text, uint64_t page_size) {
  // A page that waits in a CPU's batch is not on the LRU yet, and is known by the others. A
  // driver's page may be mapped, so that flag says nothing.
  constexpr uint64_t kInOwnLine =
      page_flag::kLru | page_flag::kAnon | page_flag::kUptodate | page_flag::kSwapBacked |
      page_flag::kSwapCache | page_flag::kUnevictable | page_flag::kHugetlb | page_flag::kPoisoned;
  FlaggedBytes sums;
  LineReader lines(text);
  while (std::optional<std::string_view> line = lines.Next()) {
    const std::optional<uint64_t> flags = ParseHex(TakeWord(*line));
    const std::optional<uint64_t> order = TakeDecimal(*line);
    const std::optional<uint64_t> pages = TakeDecimal(*line);
    if (!flags || !order || !pages) return std::nullopt;
    const auto has = [&](uint64_t any) { return (*flags & any) != 0; };
    const auto add = [&](uint64_t& sum) { sum = CappedSum(sum, CappedProduct(*pages, page_size)); };
    if (has(page_flag::kNoPage | page_flag::kReserved | page_flag::kOffline)) continue;
    add(sums.managed);
    if (has(page_flag::kBuddy)) {
      add(sums.free);
    } else if (has(page_flag::kSlab)) {
      add(sums.slab);
    } else if (has(page_flag::kPageTable)) {
      add(sums.page_tables);
    } else if (!has(kInOwnLine)) {
      add(sums.plain);
    }
  }
  return sums;
}

// Before Linux 4.6 only the first page of a free block is flagged. Later, MemFree differs from the
// flags only by what came and went between the two, and by memory that a guest has yet to accept.
uint64_t PlainFreeBytes(const Account& account, const FlaggedBytes& flagged) {
  uint64_t heads = 0;
  for (const MemoryZone& zone : account.zones) {
    for (const uint64_t blocks : zone.free_blocks) heads = CappedSum(heads, blocks);
  }
  const uint64_t unaccepted = account.Counter("Unaccepted").value_or(0);
  const uint64_t free = Excess(account.Counter("MemFree").value_or(0), unaccepted);
  const bool only_heads = flagged.free < (CappedProduct(heads, account.page_size) + free) / 2;
  return CappedSum(unaccepted, only_heads ? Excess(free, flagged.free) : 0);
}

// How much of the plain pages the sheet has in its lines already.
uint64_t CountedPlainBytes(const Account& account, const FlaggedBytes& flagged) {
  constexpr auto kNeverPlain = std::to_array<std::string_view>(
      {sheet_line::kFree, sheet_line::kAnon, sheet_line::kShmem, sheet_line::kPageCache,
       sheet_line::kSwapCache, sheet_line::kHugetlb, "hardware_corrupted", "balloon"});
  uint64_t slab = 0;
  uint64_t page_tables = 0;
  uint64_t counted = PlainFreeBytes(account, flagged);
  for (const BalanceLine& line : account.sheet.lines) {
    if (IsListed(line.name, kNeverPlain)) continue;
    uint64_t& sum = line.name.starts_with(sheet_line::kSlab)       ? slab
                    : line.name.ends_with(sheet_line::kPageTables) ? page_tables
                                                                   : counted;
    sum = CappedSum(sum, line.bytes);
  }
  // A large kmalloc counts as slab and has no flag. Nor has any page table before Linux 4.18, or
  // later those of KVM and IOMMUs.
  counted = CappedSum(counted, Excess(slab, flagged.slab));
  return CappedSum(counted, Excess(page_tables, flagged.page_tables));
}

}  // namespace

void AddDriverPages(const Snapshot& snapshot, Account& account) {
  const std::string* text = snapshot.Find("kpageflags");
  // Without zoneinfo, the free pages on the CPUs' lists would pass for allocated.
  if (text == nullptr || !account.sheet_is_whole || account.census.zoneinfo.empty()) return;
  const std::optional<FlaggedBytes> flagged = SumPageFlags(*text, account.page_size);
  if (!flagged) {
    account.notices.push_back(
        {"skipped_lines", "a line of kpageflags cannot be read, so driver_pages is unknown"});
    return;
  }
  // Some kernels leave the frames of a hole in RAM with no flag at all.
  const uint64_t holes = Excess(flagged->managed, account.sheet.total_bytes.value_or(0));
  const uint64_t measured =
      Excess(flagged->plain, CappedSum(holes, CountedPlainBytes(account, *flagged)));
  // The counters lag, and are a moment older than the flags. No page may be in two lines.
  const int64_t room = std::max<int64_t>(account.sheet.unaccounted_bytes().value_or(0), 0);
  account.sheet.Add(sheet_line::kDriverPages, std::min(measured, static_cast<uint64_t>(room)));
}

}  // namespace kmem
