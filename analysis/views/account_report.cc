#include "kmem/analysis/views/account_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kmem/analysis/views/account_findings.h"
#include "kmem/analysis/views/balance_tables.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

Table VmallocCallersTable(const Account& account) {
  Table table{.path = "vmalloc",
              .title = "vmalloc by caller",
              .columns = {{"caller", ""},
                          {"module", ""},
                          {"", "Caller"},
                          {"bytes", "Size", Unit::kBytes},
                          {"mapped_bytes", "Mapped", Unit::kBytes},
                          {"areas", "Areas"}}};
  for (const VmallocCaller& caller : account.vmalloc) {
    const auto& [function, module] = caller.code;
    table.rows.push_back({AccountNameCell(function), AccountNameCell(module),
                          CodeLabel(function, module), caller.bytes, caller.mapped_bytes,
                          caller.areas});
  }
  return table;
}

Table MemoryOwnersTable(const Account& account) {
  Table table{.path = "owners",
              .title = "Owners",
              .columns = {{"function", ""},
                          {"module", ""},
                          {"", "Function"},
                          {"bytes", "Size", Unit::kBytes},
                          {"objects", "Allocations"},
                          {"source", "From"}}};
  for (const MemoryOwner& owner : account.owners) {
    const auto& [function, module] = owner.code;
    table.rows.push_back({AccountNameCell(function), AccountNameCell(module),
                          CodeLabel(function, module), owner.bytes, owner.objects,
                          OwnerSourceName(owner.source)});
    if (owner.source != account.owners.front().source) {
      table.note = "Rows from different files may count the same memory.";
    }
  }
  HideEmptyColumns(table);
  return table;
}

Table CacheHoldersTable(const Account& account) {
  Table table{.path = "holders",
              .title = "What the objects of the largest caches point to",
              .columns = {{"cache", "Cache"},
                          {"symbol", ""},
                          {"module", ""},
                          {"", "Symbol"},
                          {"bytes", "Size", Unit::kBytes},
                          {"objects", "Objects"}}};
  std::vector<CacheHolder> holders = account.census.holders;
  std::stable_sort(holders.begin(), holders.end(),
                   [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  for (const CacheHolder& each : holders) {
    const auto& [symbol, module] = each.symbol;
    table.rows.push_back({each.cache, AccountNameCell(symbol), AccountNameCell(module),
                          CodeLabel(symbol, module), each.bytes, each.objects});
  }
  return table;
}

Table CgroupMemoryTable(const Account& account) {
  Table table{.path = "cgroups",
              .title = "Kernel memory by cgroup",
              .columns = {{"cgroup", ""}, {"", "Cgroup"}, {"kernel_bytes", "Size", Unit::kBytes}}};
  std::vector<std::pair<std::string, std::optional<uint64_t>>> cgroups(
      account.census.cgroups.begin(), account.census.cgroups.end());
  std::stable_sort(cgroups.begin(), cgroups.end(),
                   [](const auto& a, const auto& b) { return a.second > b.second; });
  for (const auto& [name, bytes] : cgroups) {
    const Value label =
        name.starts_with('?') ? Value("in " + name.substr(1)) : AccountNameCell(name);
    table.rows.push_back({AccountNameCell(name), label, bytes});
  }
  if (cgroups.size() > 1) table.note = "Each includes those below it.";
  if (!cgroups.empty() && !cgroups.front().second) {
    table.note = "Version 1 counts it in memory.kmem.usage_in_bytes, and not in memory.stat.";
  }
  return table;
}

Table DmaBuffersTable(const Account& account) {
  Table table{.path = "dma_buffers",
              .title = "DMA buffers",
              .columns = {{"exporter", "Exporter"},
                          {"bytes", "Size", Unit::kBytes},
                          {"buffers", "Buffers"}},
              .note = "They are in shmem, in driver_pages or in a device's own memory."};
  std::vector<DmaExporter> exporters = account.census.dma_buffers;
  std::stable_sort(exporters.begin(), exporters.end(),
                   [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  for (const DmaExporter& each : exporters)
    table.rows.push_back({each.name, each.bytes, each.buffers});
  return table;
}

Table AccountGrowthTable(const AccountHistory& history) {
  constexpr std::array kKinds = {"line",  "unaccounted", "cache", "vmalloc",
                                 "owner", "zone",        "cgroup"};
  const bool judged = !history.growth.empty() && history.growth.front().steady;
  Table table{.path = "growth",
              .title = judged ? "What grew steadily" : "What grew from the first copy to the last",
              .columns = {{"kind", "Kind"},
                          {"name", ""},
                          {"module", ""},
                          {"", "Name"},
                          {"bytes_first", "First", Unit::kBytes},
                          {"bytes_last", "Last", Unit::kBytes},
                          {"bytes_change", "Change", Unit::kBytes},
                          {"bytes_per_hour", "An hour", Unit::kBytes},
                          {"steady", ""}}};
  if (history.span_ns) {
    table.title = fmt::format("What grew {}over {} snapshots in {}", judged ? "steadily " : "",
                              history.snapshots, FormatDuration(*history.span_ns));
  }
  for (const AccountGrowth& each : history.growth) {
    const AccountRowName& row = each.row;
    Value rate;
    if (each.bytes_per_hour &&
        std::abs(*each.bytes_per_hour) < static_cast<double>(kMostCensusBytes)) {
      rate = static_cast<int64_t>(std::llround(*each.bytes_per_hour));
    }
    table.rows.push_back(
        {kKinds.at(static_cast<size_t>(row.list)), AccountNameCell(row.name),
         AccountNameCell(row.module),
         row.list == AccountList::kUnaccounted ? "" : CodeLabel(row.name, row.module),
         each.bytes_first, each.bytes_last, each.bytes_last - each.bytes_first, rate, each.steady});
  }
  HideEmptyColumns(table);
  return table;
}

}  // namespace

Notice UnusedFiltersNotice() {
  return {"filters_unused",
          "an account is of the whole machine; options that choose events do not change it"};
}

Value AccountNameCell(std::string_view name) {
  return name.empty() || name.starts_with('?') ? Value() : Value(name);
}

Report MakeAccountReport(const AccountHistory& history, size_t text_rows) {
  const Account& account = history.last;
  Report report{.notices = account.notices};
  const auto add_list = [&](Table table) {
    if (table.rows.empty()) table.title.clear();
    table.text_rows = text_rows;
    report.tables.push_back(std::move(table));
  };

  Table totals{.path = "."};
  totals.AddField({"total_bytes", ""}, account.sheet.total_bytes);
  totals.AddField({"unaccounted_bytes", ""}, account.sheet.unaccounted_bytes());
  totals.AddField({"dying_cgroups", ""}, account.dying_cgroups);
  totals.AddField({"snapshots", ""}, history.snapshots);
  totals.AddField({"span_ns", ""}, history.span_ns);
  report.tables.push_back(std::move(totals));
  report.tables.push_back(LinesTable(account.sheet));
  if (!account.sheet.lines.empty() || account.sheet.total_bytes) {
    report.tables.push_back(BalanceSheetText(account.sheet));
  }

  std::vector<Finding> findings = FindingsOfGrowth(history.growth, account);
  for (Finding& finding : FindingsOfAccount(account)) findings.push_back(std::move(finding));
  AddFindingTables(report, "findings", findings, "Nothing stands out.");

  add_list(AccountGrowthTable(history));
  add_list(CachesTable(account.caches));
  add_list(VmallocCallersTable(account));
  add_list(MemoryOwnersTable(account));
  add_list(CacheHoldersTable(account));
  add_list(DmaBuffersTable(account));
  add_list(CgroupMemoryTable(account));
  if (account.dying_cgroups.value_or(0) != 0) {
    report.tables.push_back({.title = fmt::format("Dying cgroups: {}", *account.dying_cgroups)});
  }
  add_list(ZonesTable(account.zones));
  return report;
}

Report MakeAccountReport(Capture& capture, const AccountOptions& options) {
  const std::optional<AccountHistory> history = ReadAccountHistory(capture, options.owner_rule);
  if (!history) {
    throw Error(capture.name() +
                ": holds no snapshot; take one with `kmem-archive snapshot`, or give copies of "
                "/proc/meminfo and /proc/slabinfo");
  }
  return MakeAccountReport(*history, options.text_rows);
}

}  // namespace kmem
