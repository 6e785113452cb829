// What people save of /proc and debugfs, through to the account.
#include "fuzz/target.h"
#include "kmem/analysis/census/saved_files.h"
#include "kmem/analysis/census/text_sorter.h"
#include "kmem/analysis/views/account_diff.h"
#include "kmem/analysis/views/account_report.h"

namespace kmem {
namespace {

void ExplainSnapshots(const Snapshot& first, const Snapshot& last) {
  const AccountHistory history{.last = MakeAccount(last, {})};
  const BalanceSheet& sheet = history.last.sheet;
  uint64_t sum = 0;
  for (const BalanceLine& line : sheet.lines) sum = CappedSum(sum, line.bytes);
  Require(
      !sheet.total_bytes ||
          sum + static_cast<uint64_t>(sheet.unaccounted_bytes().value_or(0)) == sheet.total_bytes,
      "the sheet adds up");
  MakeAccountReport(history, 1);
  const auto any_growth = [](int64_t growth, uint64_t /*total*/) { return growth > 0; };
  MakeAccountDiff(MakeAccount(first, {}), history.last, {any_growth});
  Require(MakeAccountDiff(history.last, history.last, {any_growth}).over_limit != true,
          "nothing grows from an account to itself");
}

void FuzzSavedText(std::string_view input) {
  const InputFile file = InputFile::FromBytes(input, "fuzz");
  TextSorter sorter;
  std::vector<Notice> notices;
  if (IsForeignTar(file) || input.starts_with("PK")) {
    ForEachKernelFileIn(
        file, [&](const InputFile& each) { sorter.Add(each); }, notices);
  } else {
    sorter.Add(file);
  }
  const std::vector<Snapshot> snapshots = sorter.TakeSnapshots(notices);
  ExplainSnapshots(snapshots.front(), snapshots.back());
}

// A capture's snapshot is not sorted first. The input is a file's name, a newline and its text.
void FuzzSnapshotFile(std::string_view input) {
  const std::string_view name = input.substr(0, input.find('\n'));
  Snapshot snapshot;
  snapshot.files.emplace_back(name, input.substr(std::min(name.size() + 1, input.size())));
  ExplainSnapshots({}, snapshot);
}

const bool kAccountTargetsAdded =
    AddFuzzTarget("saved_text", FuzzSavedText) && AddFuzzTarget("snapshot_file", FuzzSnapshotFile);

}  // namespace
}  // namespace kmem
