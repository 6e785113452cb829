#include "kmem/analysis/views/suspect_finder.h"
#include "kmem/cli/export/sql_export.h"

namespace kmem {
namespace {

std::string SqlReasons(const Suspect& suspect) {
  std::string keys;
  for (const Reason& reason : suspect.judgement.reasons) {
    keys.append(keys.empty() ? "" : ", ") += reason.key;
  }
  return keys;
}

std::vector<SqlColumn<Suspect>> SuspectColumns() {
  using R = const Suspect&;
  return {
      {"owner", [](R r) { return r.owner.name; }},
      {"owner_module", [](R r) { return r.owner.module; }},
      {"verdict", [](R r) { return kVerdictNames[static_cast<size_t>(r.judgement.verdict)]; }},
      {"reasons", [](R r) { return SqlReasons(r); }},
      {"bytes", [](R r) { return r.bytes; }},
      {"objects", [](R r) { return r.objects; }},
      {"bytes_per_hour", [](R r) { return r.bytes_per_hour; }},
      {"bytes_error", [](R r) { return r.bytes_error; }},
      {"objects_unreferenced",
       [](R r) { return r.scan ? std::optional(r.scan->unreferenced) : std::nullopt; }},
  };
}

}  // namespace

// Levels take up to 8 KiB for each ledger entry, so they cannot share the run that has stacks.
std::vector<Notice> WriteSqlSuspects(Replay& replay, SqlOutput& output) {
  SqlTable table(output, "suspects", 0, SuspectColumns());
  SuspectFinder finder(replay);
  const LifetimeTotals totals = replay.Run({&finder.levels()}, Levels::Needs({}));
  for (const Suspect& suspect : finder.Find(totals.ledger)) table.Add(suspect);
  Report report;
  NoteBlindSpots(replay, {}, report.notices);
  finder.AddGrowthElsewhere({}, 0, report);
  return report.notices;
}

}  // namespace kmem
