#include "kmem/cli/export/html_account.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/views/account_report.h"
#include "kmem/analysis/views/balance_tables.h"
#include "kmem/cli/export/html_text.h"

namespace kmem {
namespace {

constexpr size_t kMostHtmlSheets = 400;

struct TimedSheet {
  uint64_t time_ns = 0;
  BalanceSheet sheet;
};

// Evenly spaced, with the first and the last. `last` is the sheet of the last of `count` snapshots.
std::vector<TimedSheet> SheetsOverTime(Capture& capture, uint64_t count, const BalanceSheet& last) {
  const uint64_t stride = count / kMostHtmlSheets + 1;
  const AccountRules rules{capture.facts().target.page_size};
  std::vector<TimedSheet> sheets;
  std::vector<Notice> told_already;
  uint64_t index = 0;
  const auto visit = [&](const Snapshot& snapshot) {
    if (++index == count) {
      sheets.push_back({snapshot.time_ns, last});
    } else if ((index - 1) % stride == 0) {
      BalanceSheet sheet = MakeAccount(snapshot, rules).sheet;
      if (!sheet.lines.empty()) sheets.push_back({snapshot.time_ns, std::move(sheet)});
    }
  };
  ForEachAccountSnapshot(capture, visit, told_already);
  return sheets;
}

// The names of lines are our own, and never text from the input.
Value HtmlSheets(const std::vector<TimedSheet>& sheets, uint64_t snapshots) {
  std::vector<std::string> names;
  for (const TimedSheet& each : sheets) {
    for (const BalanceLine& line : each.sheet.lines) {
      if (std::count(names.begin(), names.end(), line.name) == 0) names.push_back(line.name);
    }
  }
  Value::List lines;
  const auto add_line = [&](std::string_view name, std::string_view meaning, const auto& bytes_of) {
    Value::List bytes;
    for (const TimedSheet& each : sheets) bytes.emplace_back(bytes_of(each.sheet));
    lines.emplace_back(
        Value::Object{{"name", name}, {"meaning", meaning}, {"bytes", std::move(bytes)}});
  };
  for (const std::string& name : names) {
    add_line(name, LineMeaning(name), [&](const BalanceSheet& sheet) { return sheet.Find(name); });
  }
  add_line("unaccounted", "In no counter",
           [](const BalanceSheet& sheet) { return sheet.unaccounted_bytes(); });
  const uint64_t start_ns = sheets.front().time_ns;
  Value::List times;
  for (const TimedSheet& each : sheets) times.emplace_back(Excess(each.time_ns, start_ns));
  return Value::Object{{"snapshots", snapshots},
                       {"total", sheets.back().sheet.total_bytes},
                       {"start", HtmlTime(start_ns)},
                       {"times", std::move(times)},
                       {"lines", std::move(lines)}};
}

}  // namespace

HtmlAccount ReadHtmlAccount(Capture& capture, const OwnerRule& owner_rule) {
  const std::optional<AccountHistory> history = ReadAccountHistory(capture, owner_rule);
  if (!history) return {};
  const std::optional<std::string>& source = capture.facts().recording.source;
  HtmlAccount account{.report = MakeAccountReport(*history, SIZE_MAX),
                      .is_all = source == "snapshot" || source == "files"};
  if (!history->last.sheet.lines.empty()) {
    account.sheets = HtmlSheets(SheetsOverTime(capture, history->snapshots, history->last.sheet),
                                history->snapshots);
  }
  return account;
}

}  // namespace kmem
