#include "kmem/analysis/census/account_history.h"
#include "kmem/cli/export/sql_export.h"

namespace kmem {
namespace {

struct SqlSnapshot {
  uint64_t id;
  const Snapshot& snapshot;
  const Account& account;
};

std::vector<SqlColumn<SqlSnapshot>> SnapshotColumns() {
  using R = const SqlSnapshot&;
  return {
      {"snapshot_id", [](R r) { return r.id; }},
      // Copies of /proc files do not say when they were made.
      {"time_ns", [](R r) { return NullUnless(r.snapshot.time_ns != 0, r.snapshot.time_ns); }},
      {"total_bytes", [](R r) { return r.account.sheet.total_bytes; }},
      {"unaccounted_bytes", [](R r) { return r.account.sheet.unaccounted_bytes(); }},
  };
}

struct SqlSnapshotRow {
  uint64_t snapshot_id;
  const char* list;
  std::string_view name;
  std::optional<uint64_t> bytes;
  std::optional<uint64_t> objects;
  std::string_view module;
  std::string_view source;
  std::optional<uint32_t> node;
};

std::vector<SqlColumn<SqlSnapshotRow>> SnapshotRowColumns() {
  using R = const SqlSnapshotRow&;
  return {
      {"snapshot_id", [](R r) { return r.snapshot_id; }},
      {"list", [](R r) { return r.list; }},
      {"name", [](R r) { return NullIfEmpty(r.name); }},
      {"module", [](R r) { return NullIfEmpty(r.module); }},
      {"bytes", [](R r) { return r.bytes; }},
      {"objects", [](R r) { return r.objects; }},
      {"source", [](R r) { return NullIfEmpty(r.source); }},
      {"node", [](R r) { return r.node; }},
  };
}

void AddSqlSnapshotRows(uint64_t id, const Account& account, SqlTable<SqlSnapshotRow>& rows) {
  for (const BalanceLine& line : account.sheet.lines) {
    rows.Add({id, "lines", line.name, line.bytes});
  }
  for (const SlabCache& cache : account.caches) {
    rows.Add({id, "caches", cache.name, cache.bytes, cache.objects});
  }
  for (const VmallocCaller& caller : account.vmalloc) {
    rows.Add({id, "vmalloc", caller.code.first, caller.bytes, caller.areas, caller.code.second});
  }
  for (const MemoryOwner& owner : account.owners) {
    rows.Add({id, "owners", owner.code.first, owner.bytes, owner.objects, owner.code.second,
              OwnerSourceName(owner.source)});
  }
  for (const MemoryZone& zone : account.zones) {
    rows.Add({.snapshot_id = id,
              .list = "zones",
              .name = zone.name,
              .bytes = zone.free_bytes,
              .node = zone.node});
  }
  for (const auto& [name, bytes] : account.census.cgroups) {
    // A question mark starts the name of the folder in which a file of an unknown cgroup was saved.
    rows.Add({id, "cgroups", name.starts_with('?') ? std::string_view() : name, bytes});
  }
}

}  // namespace

std::vector<Notice> WriteSqlSnapshots(Capture& capture, const OwnerRule& owner_rule,
                                      SqlNotices& notices, SqlOutput& output) {
  SqlTable snapshots(output, "snapshots", 1, SnapshotColumns());
  SqlTable rows(output, "snapshot_rows", 0, SnapshotRowColumns());
  const AccountRules rules{capture.facts().target.page_size, owner_rule};
  uint64_t id = 0;
  const auto add = [&](const Snapshot& snapshot) {
    const Account account = MakeAccount(snapshot, rules);
    snapshots.Add({++id, snapshot, account});
    AddSqlSnapshotRows(id, account, rows);
    notices.Add(account.notices, id);
  };
  std::vector<Notice> of_files;
  ForEachAccountSnapshot(capture, add, of_files);
  return of_files;
}

}  // namespace kmem
