#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/cli/export/sql_output.h"
#include "kmem/cli/export/sql_table.h"

// The tables of docs/sql.md. Each is defined once, for both formats, by a list of columns in the
// file that fills it: a new column is one more row of that list.
namespace kmem {

struct SqlNotice : Notice {
  std::optional<uint64_t> snapshot_id;
};

// The table `notices`.
class SqlNotices {
 public:
  explicit SqlNotices(SqlOutput& output);

  void Add(const std::vector<Notice>& notices, std::optional<uint64_t> snapshot_id = std::nullopt);

 private:
  SqlTable<SqlNotice> table_;
};

// `suspects`, from a run of its own, as `leaks` finds them. Returns what `leaks` says about them.
std::vector<Notice> WriteSqlSuspects(Replay& replay, SqlOutput& output);

// `allocations` and `pieces`, while it runs the replay.
LifetimeTotals WriteSqlAllocations(Replay& replay, SqlOutput& output);

// `origins`, `stacks`, `frames` and `tasks`, with the ledger of that run.
void WriteSqlCatalog(Replay& replay, const Ledger& ledger, bool lines, SqlOutput& output);

// `snapshots` and `snapshot_rows`. Returns the notices that are of no single snapshot.
std::vector<Notice> WriteSqlSnapshots(Capture& capture, const OwnerRule& owner_rule,
                                      SqlNotices& notices, SqlOutput& output);

// `captures`, `kinds` and `losses`. Call it last, when all damage has been met. `filtered_by` is
// for people, and empty without a filter.
void WriteSqlCapture(Replay& replay, const LifetimeTotals& totals, const std::string& filtered_by,
                     SqlOutput& output);

}  // namespace kmem
