#include "kmem/analysis/views/balance_tables.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <tuple>

namespace kmem {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 24> kLineMeanings = {{
    {sheet_line::kFree, "Not in use"},
    {sheet_line::kPerCpuFree, "Not in use, on the CPUs' own lists"},
    {sheet_line::kAnon, "Processes' heaps and stacks"},
    {sheet_line::kShmem, "tmpfs files and shared memory"},
    {sheet_line::kPageCache, "File contents; given back when needed"},
    {sheet_line::kSwapCache, "Pages that are also in swap"},
    {sheet_line::kSlab, "Kernel objects"},
    {sheet_line::kSlabReclaimable, "Kernel objects; given back when needed"},
    {sheet_line::kSlabUnreclaimable, "Kernel objects"},
    {sheet_line::kPageTables, "Page tables"},
    {sheet_line::kKernelStacks, "A kernel stack for each thread"},
    {sheet_line::kPerCpu, "Kernel data with a copy for each CPU"},
    {sheet_line::kHugetlb, "The pool of huge pages, used or not"},
    {sheet_line::kVmalloc, "Large kernel buffers and modules"},
    {sheet_line::kDriverPages, "Taken straight from the page allocator"},
    {"secondary_page_tables", "Page tables of KVM and IOMMUs"},
    {"kernel_reclaimable", "Drivers' pools; given back when needed"},
    {"zswap", "Compressed swap in front of a device"},
    {"zsmalloc", "Compressed pages of zram or zswap"},
    {"sockets", "Pages of TCP and UDP buffers"},
    {"dma_buffers", "Buffers shared with devices"},
    {"gpu", "Buffers of graphics drivers"},
    {"balloon", "Lent to the hypervisor"},
    {"hardware_corrupted", "Taken out of use after errors"},
}};

std::vector<BalanceLine> LinesLargestFirst(const BalanceSheet& sheet) {
  std::vector<BalanceLine> lines = sheet.lines;
  std::sort(lines.begin(), lines.end(), [](const BalanceLine& a, const BalanceLine& b) {
    return std::tie(b.bytes, a.name) < std::tie(a.bytes, b.name);
  });
  return lines;
}

bool CellSaysNothing(const Value& cell) {
  const auto* list = std::get_if<Value::List>(&cell.data);
  const auto* text = std::get_if<std::string>(&cell.data);
  return cell.is_null() || (list != nullptr && list->empty()) || (text != nullptr && text->empty());
}

}  // namespace

std::string_view LineMeaning(std::string_view name) {
  for (const auto& [line, meaning] : kLineMeanings) {
    if (line == name) return meaning;
  }
  return {};
}

Table LinesTable(const BalanceSheet& sheet) {
  Table table{.path = "lines", .columns = {{"name", "Line"}, {"bytes", "Size", Unit::kBytes}}};
  for (const BalanceLine& line : LinesLargestFirst(sheet)) {
    table.rows.push_back({line.name, line.bytes});
  }
  return table;
}

Table BalanceSheetText(const BalanceSheet& sheet) {
  Table table{.title = "Where the memory is",
              .columns = {{"", "Line"},
                          {"", "Size", Unit::kBytes},
                          {"", "Share", Unit::kPercent},
                          {"", "What it is"}},
              .is_whole = true};
  const uint64_t total = sheet.total_bytes.value_or(0);
  for (const BalanceLine& line : LinesLargestFirst(sheet)) {
    if (line.bytes == 0) continue;
    table.rows.push_back(
        {line.name, line.bytes, Percent(line.bytes, total), LineMeaning(line.name)});
  }
  if (const std::optional<int64_t> rest = sheet.unaccounted_bytes(); rest && total != 0) {
    table.rows.push_back({"unaccounted", *rest,
                          static_cast<double>(*rest) / static_cast<double>(total) * 100,
                          *rest < 0 ? "The kernel's counters overlap" : "In no counter"});
    table.rows.push_back({"total", total, 100.0, ""});
  }
  HideEmptyColumns(table);
  return table;
}

Table ZonesTable(std::vector<MemoryZone> zones) {
  std::stable_sort(zones.begin(), zones.end(), [](const MemoryZone& a, const MemoryZone& b) {
    return a.free_bytes > b.free_bytes;
  });
  Table table{.path = "zones",
              .title = "Free memory by zone",
              .columns = {{"node", "Node"},
                          {"zone", "Zone"},
                          {"free_bytes", "Free", Unit::kBytes},
                          {"min_bytes", "Minimum", Unit::kBytes},
                          {"managed_bytes", "Size", Unit::kBytes},
                          {"free_blocks", ""},
                          {"", "Free blocks of order 0, 1, ..."}}};
  for (const MemoryZone& zone : zones) {
    std::string counts;
    for (const uint64_t count : zone.free_blocks) {
      counts += fmt::format("{}{}", counts.empty() ? "" : " ", count);
    }
    table.rows.push_back({zone.node, zone.name, zone.free_bytes, zone.min_bytes, zone.managed_bytes,
                          Value::List(zone.free_blocks.begin(), zone.free_blocks.end()), counts});
  }
  HideEmptyColumns(table);
  return table;
}

Table CachesTable(std::vector<SlabCache> caches) {
  std::stable_sort(caches.begin(), caches.end(), [](const SlabCache& a, const SlabCache& b) {
    return std::tie(b.bytes, a.name) < std::tie(a.bytes, b.name);
  });
  Table table{.path = "caches",
              .title = "Slab caches",
              .columns = {{"cache", "Cache"},
                          {"aliases", ""},
                          {"bytes", "Size", Unit::kBytes},
                          {"objects", "Objects"},
                          {"object_bytes", "Each", Unit::kBytes},
                          {"reclaimable", "Reclaimable"},
                          {"", "Also holds"}}};
  constexpr size_t kAliasesInText = 2;
  for (const SlabCache& cache : caches) {
    std::string others;
    for (size_t i = 0; i < std::min(cache.aliases.size(), kAliasesInText); ++i) {
      others += (i == 0 ? "" : ", ") + cache.aliases[i];
    }
    if (cache.aliases.size() > kAliasesInText) {
      others += fmt::format(" and {} more", cache.aliases.size() - kAliasesInText);
    }
    table.rows.push_back({cache.name, Value::List(cache.aliases.begin(), cache.aliases.end()),
                          cache.bytes, cache.objects, cache.object_bytes, cache.reclaimable,
                          others});
  }
  HideEmptyColumns(table);
  return table;
}

Value RowsCell(const Table& table) {
  Value::List rows;
  for (const std::vector<Value>& row : table.rows) {
    Value::Object object;
    for (size_t i = 0; i < table.columns.size(); ++i) {
      if (!table.columns[i].key.empty()) object.emplace_back(table.columns[i].key, row.at(i));
    }
    rows.emplace_back(std::move(object));
  }
  return rows;
}

void HideEmptyColumns(Table& table) {
  for (size_t i = 0; i < table.columns.size() && !table.rows.empty(); ++i) {
    const auto empty = [i](const std::vector<Value>& row) { return CellSaysNothing(row.at(i)); };
    if (std::all_of(table.rows.begin(), table.rows.end(), empty)) table.columns[i].title.clear();
  }
}

}  // namespace kmem
