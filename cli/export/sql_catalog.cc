#include "kmem/analysis/query/dimension.h"
#include "kmem/analysis/views/source_lines.h"
#include "kmem/cli/export/capture_id.h"
#include "kmem/cli/export/sql_export.h"

namespace kmem {
namespace {

struct SqlOrigin : Subject {
  EntryId id;
  bool made_up;

  // As the reports name it with --by, so that the two cannot differ.
  KeyPart By(std::string_view dimension) const { return FindDimension(dimension)->key(*this); }
};

std::vector<SqlColumn<SqlOrigin>> OriginColumns() {
  using R = const SqlOrigin&;
  return {
      {"origin_id", [](R r) { return IndexOf(r.id); }},
      {"owner", [](R r) { return r.By("owner").name; }},
      {"owner_module", [](R r) { return r.By("owner").module; }},
      {"callsite", [](R r) { return r.By("site").name; }},
      {"function", [](R r) { return r.By("function").name; }},
      {"module", [](R r) { return r.By("site").module; }},
      {"frame_id", [](R r) { return SqlId(r.origin.site); }},
      {"stack_id", [](R r) { return SqlId(r.entry.stack); }},
      {"cache", [](R r) { return r.By("cache").name; }},
      {"cache_inferred", [](R r) { return r.origin.cache && r.origin.cache_inferred; }},
      {"gfp", [](R r) { return r.By("gfp").name; }},
      {"accounted", [](R r) { return r.origin.accounted; }},
      {"node_requested", [](R r) { return NullUnless(r.origin.node >= 0, r.origin.node); }},
      {"page_order", [](R r) { return r.made_up ? std::nullopt : r.By("order").number; }},
      {"migratetype", [](R r) { return r.By("migratetype").name; }},
      {"for_slab", [](R r) { return r.origin.for_slab; }},
      {"by_pointer", [](R r) { return r.origin.by_pointer; }},
  };
}

struct SqlStackEntry {
  StackId stack;
  uint32_t depth;
  SiteId site;
};

std::vector<SqlColumn<SqlStackEntry>> StackColumns() {
  using R = const SqlStackEntry&;
  return {
      {"stack_id", [](R r) { return IndexOf(r.stack); }},
      {"depth", [](R r) { return r.depth; }},
      {"frame_id", [](R r) { return SqlId(r.site); }},
  };
}

struct SqlFrame {
  SiteId id;
  const Site& site;
  std::optional<std::string> source;

  // A user-space frame stands for one place in a binary, wherever each process had that.
  std::optional<int64_t> Address() const {
    const std::optional<uint64_t>& address =
        site.user ? site.location.object_address : site.address;
    return NullUnless(address.has_value(), SqlAddress(address.value_or(0)));
  }
};

std::vector<SqlColumn<SqlFrame>> FrameColumns() {
  using R = const SqlFrame&;
  return {
      {"frame_id", [](R r) { return IndexOf(r.id); }},
      {"function", [](R r) { return NullIfEmpty(r.site.location.symbol); }},
      {"function_offset", [](R r) { return r.site.location.offset; }},
      {"module", [](R r) { return r.site.Module(); }},
      {"object", [](R r) { return NullIfEmpty(r.site.location.object); }},
      {"user_space", [](R r) { return r.site.user; }},
      {"address", [](R r) { return r.Address(); }},
      {"source", [](R r) { return r.source; }},
  };
}

struct SqlTask : NamedTask {
  TaskId id;
};

std::vector<SqlColumn<SqlTask>> TaskColumns() {
  using R = const SqlTask&;
  return {
      {"task_id", [](R r) { return IndexOf(r.id); }},
      {"pid", [](R r) { return NullUnless(r.task.pid != kUnknownPid, r.task.pid); }},
      {"tid", [](R r) { return NullUnless(r.task.tid != kUnknownPid, r.task.tid); }},
      {"comm", [](R r) { return r.comm; }},
      {"cgroup", [](R r) { return r.cgroup; }},
  };
}

void WriteSqlOriginsAndStacks(Replay& replay, const Ledger& ledger, SqlOutput& output) {
  const Catalog& catalog = replay.catalog();
  SqlTable origins(output, "origins", 1, OriginColumns());
  SqlTable stacks(output, "stacks", 2, StackColumns());
  Naming naming(catalog);
  ById<StackId, uint8_t> written;
  for (const EntryId id : ledger.ids()) {
    if (ledger.amounts(id).allocations == 0) continue;  // It has only failed.
    const EntryKey& entry = ledger.key(id);
    origins.Add({{{ledger.origin(id), catalog, replay.target()}, entry, naming},
                 id,
                 HasMadeUpEvents(replay.capture())});
    if (std::exchange(written[entry.stack], 1) != 0) continue;
    uint32_t depth = 0;
    for (const SiteId site : catalog.stack(entry.stack)) stacks.Add({entry.stack, depth++, site});
  }
}

}  // namespace

void WriteSqlCatalog(Replay& replay, const Ledger& ledger, bool lines, SqlOutput& output) {
  WriteSqlOriginsAndStacks(replay, ledger, output);
  const Catalog& catalog = replay.catalog();

  SqlTable frames(output, "frames", 1, FrameColumns());
  std::optional<SourceLines> sources;
  if (lines) sources.emplace(replay.names());
  for (const SiteId id : catalog.sites()) {
    if (id == SiteId::kUnknown) continue;
    const Site& site = catalog.site(id);
    frames.Add({id, site, sources && site.address ? sources->Text(site.location) : std::nullopt});
  }

  SqlTable tasks(output, "tasks", 1, TaskColumns());
  for (const TaskId id : catalog.tasks()) {
    if (id != TaskId::kUnknown && id != TaskId::kOutOfScope) tasks.Add({catalog.task(id), id});
  }
}

}  // namespace kmem
