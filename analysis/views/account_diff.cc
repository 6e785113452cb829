#include "kmem/analysis/views/account_diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kmem/analysis/census/account_history.h"
#include "kmem/analysis/query/rollup.h"
#include "kmem/analysis/views/account_findings.h"
#include "kmem/analysis/views/account_report.h"
#include "kmem/analysis/views/balance_tables.h"

namespace kmem {
namespace {

struct AccountListForm {
  AccountList list;
  const char* key;
  const char* title;
  const char* name_key;
  const char* name_title;
};

constexpr std::array<AccountListForm, 6> kAccountListForms = {{
    {AccountList::kLines, "lines", "The change in where the memory is", "name", "Line"},
    {AccountList::kCaches, "caches", "The change in slab caches", "cache", "Cache"},
    {AccountList::kVmalloc, "vmalloc", "The change in vmalloc", "caller", "Caller"},
    {AccountList::kOwners, "owners", "The change in owners", "function", "Function"},
    {AccountList::kCgroups, "cgroups", "The change in cgroups' kernel memory", "cgroup", "Cgroup"},
    {AccountList::kZones, "zones", "The change in free memory", "zone", "Zone"},
}};

struct AccountChange {
  AccountRowName name;
  bool may_leak = false;
  std::optional<int64_t> a;
  std::optional<int64_t> b;
  std::optional<bool> over_limit;

  std::optional<int64_t> change() const { return a && b ? std::optional(*b - *a) : std::nullopt; }
};

std::vector<AccountChange> ListAccountChanges(const Account& a, const Account& b) {
  const AccountRows before = RowsOfAccount(a);
  const AccountRows after = RowsOfAccount(b);
  std::map<AccountRowName, bool> names;
  for (const AccountRows* side : {&before, &after}) {
    for (const auto& [name, row] : side->rows) {
      bool& may_leak = names.try_emplace(name, true).first->second;
      may_leak = may_leak && row.may_leak;
    }
  }
  std::vector<AccountChange> changes;
  changes.reserve(names.size());
  for (const auto& [name, may_leak] : names) {
    changes.push_back({name, may_leak, before.BytesOf(name), after.BytesOf(name)});
  }
  std::stable_sort(changes.begin(), changes.end(),
                   [](const auto& x, const auto& y) { return x.change() > y.change(); });
  return changes;
}

// What one side has as a line is unaccounted in the other, whose change then means nothing.
std::string LinesOfOneSide(const std::vector<AccountChange>& changes) {
  std::string names;
  for (const AccountChange& each : changes) {
    if (each.name.list == AccountList::kLines && !each.change() &&
        each.a.value_or(0) + each.b.value_or(0) != 0) {
      names.append(names.empty() ? "" : ", ") += each.name.name;
    }
  }
  return names;
}

// A leak may be spread over many rows, so each list's sum is held against the limit too.
std::optional<bool> HoldAgainstLimit(std::vector<AccountChange>& changes,
                                     const AccountDiffOptions& options, Report& report) {
  const auto list_of = [](const AccountChange& each) {
    const bool in_sheet = each.name.list == AccountList::kUnaccounted;
    return std::pair(in_sheet ? AccountList::kLines : each.name.list, each.name.source);
  };
  std::map<std::pair<AccountList, std::string>, std::pair<uint64_t, uint64_t>> sums;
  const auto positive = [](std::optional<int64_t> bytes) {
    return static_cast<uint64_t>(std::max<int64_t>(bytes.value_or(0), 0));
  };
  for (const AccountChange& each : changes) {
    if (!each.may_leak || !each.change()) continue;
    auto& [before, after] = sums[list_of(each)];
    before = CappedSum(before, positive(each.a));
    after = CappedSum(after, positive(each.b));
  }
  if (sums.empty()) return std::nullopt;

  bool over = false;
  for (AccountChange& each : changes) {
    const std::optional<int64_t> change = each.change();
    if (!each.may_leak || !change) continue;
    each.over_limit = options.passes_limit(*change, sums[list_of(each)].first);
    over = over || each.over_limit == true;
  }
  for (const auto& [list, sum] : sums) {
    const int64_t growth = static_cast<int64_t>(sum.second) - static_cast<int64_t>(sum.first);
    if (over || !options.passes_limit(growth, sum.first)) continue;
    over = true;
    const auto* form =
        std::find_if(kAccountListForms.begin(), kAccountListForms.end(),
                     [which = list.first](const auto& each) { return each.list == which; });
    report.notices.push_back(
        {"sum_over_limit",
         fmt::format("no one row passes the limit, but the {} together do", form->key)});
  }
  return over;
}

std::vector<Column> AccountChangeColumns() {
  return {{"bytes_change", "Change", Unit::kBytes},
          {"bytes_a", "A", Unit::kBytes},
          {"bytes_b", "B", Unit::kBytes},
          {"over_limit", ""}};
}

std::vector<Value> AccountChangeCells(const AccountChange& each) {
  return {each.change(), each.a, each.b, each.over_limit};
}

// A scan lists only the largest holders, so one that a side lacks is unknown there.
Table HolderChangesTable(const Census& a, const Census& b, size_t text_rows) {
  using Name = std::pair<std::string, CodeName>;
  std::map<Name, AccountChange> by_name;
  for (const auto& [census, side] :
       {std::pair(&a, &AccountChange::a), std::pair(&b, &AccountChange::b)}) {
    for (const CacheHolder& each : census->holders) {
      by_name[{each.cache, each.symbol}].*side = std::min<uint64_t>(each.bytes, INT64_MAX);
    }
  }
  std::vector<std::pair<Name, AccountChange>> changes(by_name.begin(), by_name.end());
  SortLargestFirst(changes, [](const auto& each) {
    return each.second.b.value_or(0) - each.second.a.value_or(0);
  });
  const bool both = !a.holders.empty() && !b.holders.empty();
  Table table{.path = "account.holders",
              .title = both ? "The change in what objects point to" : "",
              .columns = AccountChangeColumns(),
              .text_rows = text_rows};
  table.columns.insert(table.columns.end(),
                       {{"cache", "Cache"}, {"symbol", ""}, {"module", ""}, {"", "Symbol"}});
  for (const auto& [name, change] : changes) {
    const auto& [symbol, module] = name.second;
    TableRow& row = table.rows.emplace_back(AccountChangeCells(change));
    row.insert(row.end(), {name.first, AccountNameCell(symbol), AccountNameCell(module),
                           CodeLabel(symbol, module)});
  }
  return table;
}

Table AccountChangesTable(const AccountListForm& form, const std::vector<AccountChange>& changes) {
  const bool is_code = form.list == AccountList::kVmalloc || form.list == AccountList::kOwners;
  Table table{.path = std::string("account.") + form.key, .columns = {{form.name_key, ""}}};
  if (is_code) table.columns.push_back({"module", ""});
  if (form.list == AccountList::kOwners) table.columns.push_back({"source", ""});
  if (form.list == AccountList::kZones) table.columns.push_back({"node", ""});
  for (Column& column : AccountChangeColumns()) table.columns.push_back(std::move(column));
  for (const AccountChange& each : changes) {
    if (each.name.list != form.list) continue;
    std::vector<Value>& row = table.rows.emplace_back(1, AccountNameCell(each.name.name));
    if (is_code) row.push_back(AccountNameCell(each.name.module));
    if (form.list == AccountList::kOwners) row.emplace_back(each.name.source);
    if (form.list == AccountList::kZones) row.emplace_back(each.name.node);
    for (Value& cell : AccountChangeCells(each)) row.push_back(std::move(cell));
  }
  return table;
}

// People see only what changed, and what is unaccounted among the lines.
Table AccountChangesText(const AccountListForm& form, const std::vector<AccountChange>& changes,
                         size_t text_rows) {
  const bool is_sheet = form.list == AccountList::kLines;
  Table table{.columns = AccountChangeColumns(), .text_rows = is_sheet ? SIZE_MAX : text_rows};
  table.is_whole = is_sheet;
  table.columns.push_back({"", form.name_title});
  table.columns.push_back({"", "Limit"});
  for (const AccountChange& each : changes) {
    const bool is_rest = is_sheet && each.name.list == AccountList::kUnaccounted;
    if ((each.name.list != form.list && !is_rest) || !each.change()) continue;
    table.title = form.title;
    if (each.change() == 0) continue;
    std::string label = is_rest ? "unaccounted" : CodeLabel(each.name.name, each.name.module);
    if (form.list == AccountList::kZones)
      label = fmt::format("{} of node {}", label, each.name.node);
    std::vector<Value>& row = table.rows.emplace_back(AccountChangeCells(each));
    row.emplace_back(std::move(label));
    row.emplace_back(each.over_limit == true ? "passed" : "");
  }
  if (table.rows.empty() && !table.title.empty()) table.title += ": none";
  HideEmptyColumns(table);
  return table;
}

Table CountChangeRecord(const char* key, const std::string& unit, std::optional<uint64_t> a,
                        std::optional<uint64_t> b) {
  const auto capped = [](uint64_t value) {
    return static_cast<int64_t>(std::min(value, kMostCensusBytes));
  };
  Table table{.path = std::string("account.") + key};
  table.AddField({unit + "_a", "A"}, a);
  table.AddField({unit + "_b", "B"}, b);
  table.AddField({unit + "_change", "Change"}, a && b ? Value(capped(*b) - capped(*a)) : Value());
  return table;
}

std::vector<Finding> FindingsOfChanges(const std::vector<AccountChange>& changes, const Account& a,
                                       const Account& b) {
  std::vector<AccountGrowth> growth;
  for (const AccountChange& each : changes) {
    if (each.change() > 0)
      growth.push_back({each.name, each.may_leak, each.a.value_or(0), each.b.value_or(0)});
  }
  std::vector<Finding> findings = FindingsOfGrowth(growth, b);
  constexpr uint64_t kManyMoreDying = 200;
  const uint64_t more = Excess(b.dying_cgroups.value_or(0), a.dying_cgroups.value_or(UINT64_MAX));
  if (more >= kManyMoreDying) {
    findings.push_back(
        {"dying_cgroups",
         fmt::format("{} more cgroups were removed but are kept by memory that is still "
                     "charged to them; `kmem-report account` on B says more",
                     more)});
  }
  return findings;
}

void StepBackForEvents(Report& report) {
  for (Table& table : report.tables) {
    const bool is_sheet = table.title == kAccountListForms.front().title && table.size() != 0;
    table.title = is_sheet ? "The whole machine, from the end of A to the end of B" : "";
  }
  Table notices{.path = "account.notices", .columns = {{"kind"}, {"message"}}};
  for (const Notice& notice : report.notices) notices.rows.push_back({notice.kind, notice.message});
  report.tables.push_back(std::move(notices));
  report.notices.clear();
}

}  // namespace

AccountDiff MakeAccountDiff(const Account& a, const Account& b, const AccountDiffOptions& options) {
  AccountDiff diff;
  Report& report = diff.report;
  for (const Notice& notice : a.notices) {
    const bool of_both = std::count(b.notices.begin(), b.notices.end(), notice) != 0;
    report.notices.push_back({notice.kind, (of_both ? "" : "A: ") + notice.message});
  }
  for (const Notice& notice : b.notices) {
    if (std::count(a.notices.begin(), a.notices.end(), notice) != 0) continue;
    report.notices.push_back({notice.kind, "B: " + notice.message});
  }

  std::vector<AccountChange> changes = ListAccountChanges(a, b);
  const auto rest = std::find_if(changes.begin(), changes.end(), [](const AccountChange& each) {
    return each.name.list == AccountList::kUnaccounted;
  });
  if (const std::string lines = LinesOfOneSide(changes);
      !lines.empty() && rest != changes.end() && rest->change()) {
    rest->may_leak = false;
    report.notices.push_back(
        {"unlike_accounts",
         "only one side has " + lines +
             "; on the other it is unaccounted, so that change is no sign of a leak"});
  }
  if (std::none_of(changes.begin(), changes.end(),
                   [](const auto& each) { return each.change(); }) &&
      !(a.dying_cgroups && b.dying_cgroups)) {
    report.notices.push_back(
        {"unlike_accounts", "the two have no sizes in common; give copies of the same files"});
  }
  if (options.passes_limit) diff.over_limit = HoldAgainstLimit(changes, options, report);

  for (const AccountListForm& form : kAccountListForms) {
    report.tables.push_back(AccountChangesTable(form, changes));
    report.tables.push_back(AccountChangesText(form, changes, options.text_rows));
    if (form.list != AccountList::kLines) continue;
    AddFindingTables(report, "account.findings", FindingsOfChanges(changes, a, b), "");
  }
  report.tables.push_back(HolderChangesTable(a.census, b.census, options.text_rows));
  report.tables.push_back(
      {.path = "account.unaccounted",
       .form = Table::Form::kRecord,
       .columns = AccountChangeColumns(),
       .rows = {AccountChangeCells(rest != changes.end() ? *rest : AccountChange{})}});
  report.tables.push_back(
      CountChangeRecord("total", "bytes", a.sheet.total_bytes, b.sheet.total_bytes));
  Table dying = CountChangeRecord("dying_cgroups", "count", a.dying_cgroups, b.dying_cgroups);
  if (a.dying_cgroups && b.dying_cgroups && a.dying_cgroups != b.dying_cgroups)
    dying.title = "Dying cgroups";
  report.tables.push_back(std::move(dying));
  if (options.beside_events) StepBackForEvents(report);
  return diff;
}

DiffResult MakeAccountDiffReport(Capture& a, Capture& b, const DiffOptions& options,
                                 const OwnerRule& owner_rule) {
  const auto read = [&](Capture& capture) {
    std::optional<Account> account = ReadLastAccount(capture, owner_rule);
    if (!account) {
      throw Error(capture.name() +
                  ": holds no snapshot, and one of the two has no events; compare two recordings, "
                  "or two snapshots or copies of /proc files");
    }
    const std::vector<Notice> own = capture.notices();
    account->notices.insert(account->notices.begin(), own.begin(), own.end());
    return std::move(*account);
  };
  AccountDiffOptions chosen{.text_rows = options.text_rows};
  if (options.fail_over) {
    chosen.passes_limit = std::bind_front(&GrowthLimit::PassedBy, *options.fail_over);
  }
  const Account before = read(a);
  AccountDiff diff = MakeAccountDiff(before, read(b), chosen);
  if (options.fail_over && !diff.over_limit) {
    throw Error(fmt::format(
        "{} and {}: they have no kernel memory in common that could leak, so --fail-over can "
        "judge nothing; give two snapshots, or meminfo or slabinfo on both sides",
        a.name(), b.name()));
  }
  Table heading{.path = ".", .title = "Compared"};
  heading.AddField({"a", "A"}, a.name());
  heading.AddField({"b", "B"}, b.name());
  heading.AddField({"metric", ""}, "outstanding");
  heading.AddField({"over_limit", options.fail_over ? "Over the limit" : ""}, diff.over_limit);
  diff.report.tables.insert(diff.report.tables.begin(), std::move(heading));
  return {.report = std::move(diff.report), .over_limit = diff.over_limit == true};
}

}  // namespace kmem
