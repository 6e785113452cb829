#include "kmem/analysis/census/account.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#include "kmem/analysis/census/driver_pages.h"
#include "kmem/analysis/census/stack_line.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr uint64_t kUsualPageBytes = 4096;
constexpr uint64_t kLargestPageBytes = uint64_t{256} << 10;

uint64_t FreePagesOf(const ZonePages& zone) {
  if (zone.free_blocks.empty()) return zone.free.value_or(0);
  uint64_t pages = 0;
  for (size_t order = 0; order < zone.free_blocks.size(); ++order) {
    pages = CappedSum(pages, CappedProduct(zone.free_blocks[order], uint64_t{1} << order));
  }
  return pages;
}

std::optional<uint64_t> AsPageSize(uint64_t at_least) {
  if (at_least <= kUsualPageBytes / 2 || at_least > kLargestPageBytes) return std::nullopt;
  return std::bit_ceil(at_least);
}

// The files count in pages, but some give the same thing in bytes too.
std::optional<uint64_t> ImpliedPageSize(const Account& account) {
  const Census& census = account.census;
  const auto by_areas = [](const auto& a, const auto& b) { return a.second < b.second; };
  const auto& sizes = census.vmalloc_page_sizes;
  if (const auto most = std::max_element(sizes.begin(), sizes.end(), by_areas);
      most != sizes.end()) {
    if (const auto size = AsPageSize(most->first)) return size;
  }
  uint64_t fullest = 0;
  if (census.slabinfo) {
    for (const SlabRow& row : *census.slabinfo) fullest = std::max(fullest, row.bytes_per_page);
  }
  if (const auto size = AsPageSize(fullest)) return size;

  // The files were read at slightly different times, so the nearest power of two must do.
  const auto ratio = [&](std::string_view counter, uint64_t pages) -> std::optional<uint64_t> {
    if (pages == 0) return std::nullopt;
    const uint64_t each = account.Counter(counter).value_or(0) / pages;
    const std::optional<uint64_t> size = AsPageSize(each - each / 4);
    // No common kernel has pages of 8 or 32 KiB, so those are more likely a part of a file.
    const uint64_t bytes = size.value_or(0);
    const bool common = bytes == 4096 || bytes == 16384 || bytes == 65536;
    return common && each > *size - *size / 4 ? size : std::nullopt;
  };
  uint64_t managed = 0;
  for (const ZonePages& zone : census.zoneinfo)
    managed = CappedSum(managed, zone.managed.value_or(0));
  if (const auto size = ratio("MemTotal", managed)) return size;
  for (const auto* zones : {&census.buddyinfo, &census.pagetypeinfo, &census.zoneinfo}) {
    uint64_t free = 0;
    for (const ZonePages& zone : *zones) free = CappedSum(free, FreePagesOf(zone));
    if (const auto size = ratio("MemFree", free)) return size;
  }
  return std::nullopt;
}

void ChoosePageSize(Account& account, std::optional<uint64_t> given) {
  if (!given) given = ImpliedPageSize(account);
  account.page_size = given.value_or(kUsualPageBytes);
  const Census& census = account.census;
  const bool needed = census.slabinfo || census.vmallocinfo || !census.buddyinfo.empty() ||
                      !census.pagetypeinfo.empty() || !census.zoneinfo.empty() ||
                      std::any_of(census.stacks.begin(), census.stacks.end(),
                                  [](const StackRecord& record) { return record.pages; });
  if (!given && needed) {
    account.notices.push_back(
        {"assumed_page_size",
         "the input counts pages and does not give their size, so 4096 bytes is assumed; "
         "--page-size sets another"});
  }
}

void ListCaches(Account& account) {
  const Census& census = account.census;
  const auto& rows = census.slabinfo ? census.slabinfo : census.slabtop;
  if (!rows) return;
  std::map<std::string, SlabCache> by_name;
  for (const SlabRow& row : *rows) {
    if (!row.bytes && !row.pages) continue;
    SlabCache& cache = by_name[row.name];
    cache.bytes = CappedSum(
        cache.bytes, row.bytes.value_or(CappedProduct(row.pages.value_or(0), account.page_size)));
    cache.objects = CappedSum(cache.objects.value_or(0), row.objects);
    cache.object_bytes = row.object_bytes;
  }
  for (auto& [name, cache] : by_name) {
    cache.name = name;
    if (const auto aliases = census.slab_aliases.find(name); aliases != census.slab_aliases.end()) {
      cache.aliases = aliases->second;
    }
    // Only caches that agree in this are merged.
    cache.reclaimable = IsReclaimableCache(name);
    for (const std::string& alias : cache.aliases) {
      if (!cache.reclaimable) cache.reclaimable = IsReclaimableCache(alias);
    }
    const uint64_t most_of_it = cache.bytes - cache.bytes / 4;
    const bool passes_reclaimable =
        most_of_it > account.Counter("SReclaimable").value_or(UINT64_MAX);
    const bool passes_the_rest = most_of_it > account.Counter("SUnreclaim").value_or(UINT64_MAX);
    if (passes_reclaimable != passes_the_rest && !cache.reclaimable)
      cache.reclaimable = passes_the_rest;
    account.caches.push_back(std::move(cache));
  }
  std::stable_sort(account.caches.begin(), account.caches.end(),
                   [](const SlabCache& a, const SlabCache& b) { return a.bytes > b.bytes; });
  if (!census.slabinfo) {
    account.notices.push_back(
        {"slabtop_rounds",
         "slabtop rounds an object's size, and some of its releases guess the "
         "size of a slab; /proc/slabinfo has the exact figures"});
  }
}

void ListVmallocCallers(Account& account) {
  if (!account.census.vmallocinfo) return;
  std::map<CodeName, VmallocCaller> callers;
  for (const auto& [code, areas] : *account.census.vmallocinfo) {
    VmallocCaller& caller = callers[CodeName(WithoutCompilerSuffix(code.first), code.second)];
    caller.bytes = CappedSum(caller.bytes, CappedProduct(areas.pages, account.page_size));
    caller.mapped_bytes = CappedSum(caller.mapped_bytes, areas.mapped_bytes);
    caller.areas += areas.areas;
  }
  for (auto& [code, caller] : callers) {
    caller.code = code;
    account.vmalloc.push_back(std::move(caller));
  }
  std::stable_sort(account.vmalloc.begin(), account.vmalloc.end(),
                   [](const auto& a, const auto& b) {
                     return std::tie(a.bytes, a.mapped_bytes) > std::tie(b.bytes, b.mapped_bytes);
                   });
}

CodeName OwnerOfStack(const StackRecord& record, const OwnerRule& rule) {
  std::vector<NamedFrame> frames;
  for (const StackLine& line :
       ParseStackLines(record.frames.empty() ? record.site : record.frames)) {
    frames.push_back({line.function, line.module});
  }
  if (frames.empty()) return {};
  // Where the stack ends within the allocators, its last frame is the nearest to the owner.
  const NamedFrame& owner = frames[rule.FindOwner(frames).value_or(frames.size() - 1)];
  return CodeName(WithoutCompilerSuffix(owner.function), owner.module);
}

void ListOwners(Account& account, const OwnerRule& rule) {
  std::map<std::pair<OwnerSource, CodeName>, MemoryOwner> owners;
  const auto add = [&](const MemoryOwner& more) {
    const auto [entry, is_new] = owners.try_emplace({more.source, more.code}, more);
    if (is_new) return;
    // A sum with an unknown part is unknown.
    for (const auto member : {&MemoryOwner::bytes, &MemoryOwner::objects}) {
      std::optional<uint64_t>& sum = entry->second.*member;
      sum = sum && more.*member ? std::optional(CappedSum(*sum, *(more.*member))) : std::nullopt;
    }
  };
  std::map<std::string_view, std::optional<uint64_t>> object_bytes;
  for (const SlabCache& cache : account.caches) object_bytes[cache.name] = cache.object_bytes;
  std::map<std::string_view, CodeName> known;  // kmemleak has one stack many times.
  for (const StackRecord& record : account.census.stacks) {
    const auto [owner, is_new] =
        known.try_emplace(record.frames.empty() ? record.site : record.frames);
    if (is_new) owner->second = OwnerOfStack(record, rule);
    std::optional<uint64_t> bytes = record.bytes;
    if (record.pages) bytes = CappedProduct(*record.pages, account.page_size);
    if (const std::optional<uint64_t> each = object_bytes[record.cache]; each && record.objects) {
      bytes = CappedProduct(*each, *record.objects);
    }
    add({owner->second, record.source, bytes, record.objects});
  }

  uint64_t backing = 0;
  for (const AllocTag& tag : account.census.allocinfo) {
    if (tag.code.first == "alloc_slab_page" || tag.code.first == "pcpu_alloc_pages") {
      backing = CappedSum(backing, tag.bytes);
    } else if (tag.bytes != 0) {
      add({tag.code, OwnerSource::kAllocinfo, tag.bytes, tag.calls});
    }
  }
  if (backing != 0) {
    account.notices.push_back(
        {"backing_pages_left_out",
         fmt::format("allocinfo's {} of pages behind slab and per-CPU memory are left out, since "
                     "the objects in them have owners of their own",
                     FormatSize(backing))});
  }
  for (auto& entry : owners) account.owners.push_back(std::move(entry.second));
  std::stable_sort(account.owners.begin(), account.owners.end(), [](const auto& a, const auto& b) {
    return std::tie(a.bytes, a.objects) > std::tie(b.bytes, b.objects);
  });
}

void ListZones(Account& account) {
  const Census& census = account.census;
  const auto bytes = [&](std::optional<uint64_t> pages) {
    return pages ? std::optional(CappedProduct(*pages, account.page_size)) : std::nullopt;
  };
  std::map<std::pair<uint32_t, std::string>, MemoryZone> zones;
  // A later source of the free pages is a better one.
  for (const auto* source : {&census.zoneinfo, &census.pagetypeinfo, &census.buddyinfo}) {
    for (const ZonePages& pages : *source) {
      MemoryZone& zone = zones[{pages.node, pages.name}];
      zone.node = pages.node;
      zone.name = pages.name;
      zone.free_bytes = bytes(FreePagesOf(pages));
      zone.free_blocks = pages.free_blocks;
      if (pages.capped && census.buddyinfo.empty()) {
        AddNotice(account.notices, {"free_list_capped",
                                    "pagetypeinfo stops counting a list at 100000 blocks, so more "
                                    "may be free than is shown; /proc/buddyinfo counts them all"});
      }
      if (source != &census.zoneinfo) continue;
      zone.min_bytes = bytes(pages.min);
      zone.low_bytes = bytes(pages.low);
      zone.high_bytes = bytes(pages.high);
      zone.managed_bytes = bytes(pages.managed);
    }
  }
  for (auto& entry : zones) account.zones.push_back(std::move(entry.second));
}

void NoteWhatIsLacking(Account& account) {
  const Census& census = account.census;
  for (const auto& [name, count] : census.unread_lines) {
    account.notices.push_back(
        {"skipped_lines", fmt::format("{} of {} cannot be read, and {} left out",
                                      count == 1 ? "1 line" : fmt::format("{} lines", count), name,
                                      count == 1 ? "is" : "are")});
  }
  std::string missing;
  for (const std::string& file : census.missing) missing += (missing.empty() ? "" : ", ") + file;
  if (!missing.empty())
    account.notices.push_back({"missing_files", "the snapshot lacks " + missing});
  if (census.repeated_leaks != 0) {
    account.notices.push_back(
        {"several_moments", fmt::format("kmemleak's report lists objects again ({} records); each "
                                        "object counts once",
                                        census.repeated_leaks)});
  }
  if (!census.dying_cgroups && census.surplus_memory_cgroups.value_or(0) != 0) {
    account.notices.push_back(
        {"dying_cgroups_estimated",
         "the number of dying cgroups is an estimate: how many more the memory "
         "controller has than any other"});
  }
}

}  // namespace

const char* OwnerSourceName(OwnerSource source) {
  constexpr std::array kNames = {"page_owner", "allocinfo", "slub", "kmemleak"};
  return kNames.at(static_cast<size_t>(source));
}

std::optional<uint64_t> Account::Counter(std::string_view name) const {
  if (!census.meminfo) return std::nullopt;
  const auto found = census.meminfo->find(name);
  return found != census.meminfo->end() ? std::optional(found->second) : std::nullopt;
}

Account MakeAccount(const Snapshot& snapshot, const AccountRules& rules) {
  Account account{.census = ReadCensus(snapshot)};
  NoteWhatIsLacking(account);
  ChoosePageSize(account, rules.page_size);
  ListCaches(account);
  ListVmallocCallers(account);
  ListOwners(account, rules.owner_rule);
  ListZones(account);
  const Census& census = account.census;
  account.dying_cgroups =
      census.dying_cgroups ? census.dying_cgroups : census.surplus_memory_cgroups;
  DrawBalanceSheet(account);
  AddDriverPages(snapshot, account);
  return account;
}

}  // namespace kmem
