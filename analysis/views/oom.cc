#include "kmem/analysis/views/oom.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "kmem/analysis/census/incident_gfp.h"
#include "kmem/analysis/census/incident_sheet.h"
#include "kmem/analysis/names/owner_rule.h"
#include "kmem/analysis/views/balance_tables.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kIncidentsListed = 20;
constexpr size_t kFewIncidents = 2;  // So few are all shown in full.
constexpr size_t kIncidentTableRows = 5;
constexpr size_t kIncidentZoneRows = 16;

const char* IncidentKindKey(IncidentKind kind) {
  if (kind == IncidentKind::kOomKill) return "oom_kill";
  return kind == IncidentKind::kCgroupOom ? "cgroup_oom" : "allocation_failure";
}

const char* IncidentKindWords(IncidentKind kind) {
  if (kind == IncidentKind::kOomKill) return "OOM kill";
  return kind == IncidentKind::kCgroupOom ? "cgroup OOM" : "allocation failure";
}

Value IncidentTextCell(const std::string& text) { return text.empty() ? Value() : Value(text); }

// At most `rows` of them. Equal ones keep the log's order.
template <typename Row, typename Size>
std::vector<const Row*> LargestLoggedFirst(const std::vector<Row>& all, size_t rows,
                                           Size Row::*size) {
  std::vector<const Row*> largest;
  if (rows == 0) return largest;
  largest.reserve(all.size());
  for (const Row& row : all) largest.push_back(&row);
  std::sort(largest.begin(), largest.end(), [size](const Row* a, const Row* b) {
    return a->*size != b->*size ? a->*size > b->*size : a < b;
  });
  largest.resize(std::min(rows, largest.size()));
  return largest;
}

// The rows have the keys of account's tables, but are made without them, and without the copies
// that braces make: on a log full of incidents those took longer than reading it.
void AddObjectMembers(Value::Object& /*object*/) {}
void AddObjectMembers(Value::Object& object, std::string_view key, auto&& value, auto&&... more) {
  object.emplace_back(key, std::forward<decltype(value)>(value));
  AddObjectMembers(object, std::forward<decltype(more)>(more)...);
}

Value ObjectOfMembers(auto&&... keys_and_values) {
  Value::Object object;
  object.reserve(sizeof...(keys_and_values) / 2);
  AddObjectMembers(object, std::forward<decltype(keys_and_values)>(keys_and_values)...);
  return object;
}

Value ListOfRows(const auto& rows, const auto& make_object) {
  Value::List list;
  list.reserve(rows.size());
  for (const auto& row : rows) list.push_back(make_object(row));
  return list;
}

Table FirstRowsOf(Table table, size_t rows) {
  if (table.rows.size() > rows) {
    table.note = fmt::format("... {} more", table.rows.size() - rows);
    table.rows.resize(rows);
  }
  return table;
}

std::string WhenInWords(const Incident& incident) {
  if (!incident.time_ns) return incident.date;
  std::string seconds = FormatSeconds(*incident.time_ns);
  seconds.resize(seconds.size() - 3);  // The kernel prints microseconds.
  return incident.date.empty() ? seconds : fmt::format("{} ({})", incident.date, seconds);
}

std::string TaskInWords(const std::string& comm, std::optional<int32_t> pid) {
  return pid ? fmt::format("{} (pid {})", comm, *pid) : comm;
}

std::string RequestInWords(const Incident& incident) {
  std::string text;
  const auto add = [&text](const std::string& part) { text += (text.empty() ? "" : ", ") + part; };
  if (incident.requested_bytes) add(FormatSize(*incident.requested_bytes));
  if (incident.order >= 0) add(fmt::format("order {}", *incident.order));
  if (const std::optional<std::string> gfp = IncidentGfpText(incident)) add(*gfp);
  if (!incident.cache.empty()) add("for the cache " + incident.cache);
  return text;
}

Table IncidentHeading(const Incident& incident, uint64_t number,
                      const IncidentCallers::Caller& caller) {
  const std::string when = WhenInWords(incident);
  Table table{.title = fmt::format("Incident {}: {}{}{}", number, IncidentKindWords(incident.kind),
                                   when.empty() ? "" : " at ", when)};
  const auto add = [&table](const char* label, const std::string& text) {
    if (!text.empty()) table.AddField({"", label}, text);
  };
  add("Cause", incident.cause);
  for (const IncidentReason& reason : incident.reasons) {
    add(&reason == incident.reasons.data() ? "Why" : " ", reason.message);
  }
  if (const std::optional<IncidentVictim>& victim = incident.victim) {
    std::string text = TaskInWords(victim->comm, victim->pid);
    if (victim->anon_rss_bytes) {
      text += fmt::format(", with {} of anonymous memory", FormatSize(*victim->anon_rss_bytes));
    }
    if (incident.others_killed != 0) {
      text += fmt::format(", and {} more of its cgroup", incident.others_killed);
    }
    add("Killed", text);
  }
  if (incident.comm) add("Asked by", TaskInWords(*incident.comm, incident.pid));
  if (caller.function) {
    add("In", *caller.function + (caller.module ? " [" + *caller.module + "]" : ""));
  }
  add("Request", RequestInWords(incident));
  add("Failure", incident.complaint);
  add("Kernel",
      incident.release +
          (incident.host.empty() || incident.release.empty() ? "" : " on " + incident.host));
  return table;
}

std::vector<Table> IncidentTables(const Incident& incident, uint64_t number,
                                  const IncidentCallers::Caller& caller,
                                  std::optional<uint64_t> limit) {
  const auto rows =
      static_cast<size_t>(std::min<uint64_t>(limit.value_or(kIncidentTableRows), SIZE_MAX));
  std::vector<Table> tables = {IncidentHeading(incident, number, caller)};
  if (!incident.sheet.lines.empty()) {
    tables.push_back(BalanceSheetText(incident.sheet));
    tables.back().title = "Where the memory was";
  }
  if (!incident.tasks.empty()) {
    Table& table = tables.emplace_back(
        Table{.title = "Largest tasks",
              .columns = {{"", "PID"}, {"", "Name"}, {"", "Resident", Unit::kBytes}}});
    for (const IncidentTask* task :
         LargestLoggedFirst(incident.tasks, rows, &IncidentTask::rss_pages)) {
      table.rows.push_back({task->pid, task->comm, incident.Bytes(task->rss_pages)});
    }
    if (incident.tasks.size() > rows) {
      table.note = fmt::format("... {} more", incident.tasks.size() - rows);
    }
  }
  if (!incident.caches.empty()) {
    Table table = FirstRowsOf(CachesTable(incident.caches), rows);
    table.title = "Largest caches that cannot be reclaimed";
    for (Column& column : table.columns) {
      if (column.key == "reclaimable") column.title.clear();
    }
    tables.push_back(std::move(table));
  }
  if (!incident.zones.empty()) {
    tables.push_back(FirstRowsOf(ZonesTable(ZonesOfIncident(incident)), kIncidentZoneRows));
  }
  return tables;
}

// The frames up to these print the report.
bool IsFailureReporter(std::string_view function) {
  return function.starts_with("warn_alloc") || function.starts_with("dump_") ||
         function.starts_with("__dump_") || function == "show_stack" ||
         function == "unwind_backtrace" || function.starts_with("slab_out_of_memory");
}

}  // namespace

const IncidentCallers::Caller& IncidentCallers::Find(const Incident& incident) {
  constexpr size_t kMostStacks = 4096;
  if (by_stack_.size() == kMostStacks) by_stack_.clear();
  const auto [known, is_new] = by_stack_.try_emplace(incident.stack);
  if (!is_new) return known->second;
  std::vector<NamedFrame> frames;
  for (std::string_view line : Split(incident.stack, '\n')) {
    const std::string_view function = TakeWord(line);
    if (!function.empty()) frames.push_back({function, Trim(line)});
    if (IsFailureReporter(function)) frames.clear();
  }
  if (const std::optional<size_t> owner = OwnerRule().FindOwner(frames)) {
    known->second.function = WithoutCompilerSuffix(frames[*owner].function);
    if (!frames[*owner].module.empty()) known->second.module = frames[*owner].module;
  }
  return known->second;
}

Value::Object IncidentObject(const Incident& incident, const IncidentCallers::Caller& caller,
                             size_t rows) {
  Value::Object object;
  object.reserve(24);
  object.emplace_back("kind", IncidentKindKey(incident.kind));
  object.emplace_back("time_ns", incident.time_ns);
  object.emplace_back("date", IncidentTextCell(incident.date));
  object.emplace_back("release", IncidentTextCell(incident.release));
  object.emplace_back("comm", incident.comm);
  object.emplace_back("pid", incident.pid);
  object.emplace_back("order", incident.order >= 0 ? Value(incident.order) : Value());
  object.emplace_back("bytes_requested", incident.requested_bytes);
  object.emplace_back("gfp", IncidentGfpText(incident));
  object.emplace_back("function", caller.function);
  object.emplace_back("module", caller.module);
  object.emplace_back("cache", IncidentTextCell(incident.cache));
  object.emplace_back("cgroup", incident.cgroup);
  const std::optional<IncidentVictim>& victim = incident.victim;
  object.emplace_back("victim", victim ? ObjectOfMembers("pid", victim->pid, "comm", victim->comm,
                                                         "anon_rss_bytes", victim->anon_rss_bytes)
                                       : Value());
  object.emplace_back("cause", incident.cause);
  object.emplace_back("reasons", ListOfRows(incident.reasons, [](const IncidentReason& each) {
                        return ObjectOfMembers("reason", each.reason, "message", each.message);
                      }));
  object.emplace_back("total_bytes", incident.sheet.total_bytes);
  const auto lines = LargestLoggedFirst(incident.sheet.lines, SIZE_MAX, &BalanceLine::bytes);
  object.emplace_back("lines", ListOfRows(lines, [](const BalanceLine* line) {
                        return ObjectOfMembers("name", line->name, "bytes", line->bytes);
                      }));
  object.emplace_back("unaccounted_bytes", incident.sheet.unaccounted_bytes());
  const std::vector<MemoryZone> zones = ZonesOfIncident(incident);
  object.emplace_back(
      "zones", ListOfRows(LargestLoggedFirst(zones, rows, &MemoryZone::free_bytes),
                          [](const MemoryZone* zone) {
                            return ObjectOfMembers(
                                "node", zone->node, "zone", zone->name, "free_bytes",
                                zone->free_bytes, "min_bytes", zone->min_bytes, "managed_bytes",
                                zone->managed_bytes, "free_blocks",
                                Value::List(zone->free_blocks.begin(), zone->free_blocks.end()));
                          }));
  object.emplace_back("caches",
                      ListOfRows(LargestLoggedFirst(incident.caches, rows, &SlabCache::bytes),
                                 [](const SlabCache* cache) {
                                   return ObjectOfMembers(
                                       "cache", cache->name, "aliases", Value::List(), "bytes",
                                       cache->bytes, "objects", cache->objects, "object_bytes",
                                       cache->object_bytes, "reclaimable", cache->reclaimable);
                                 }));
  object.emplace_back(
      "tasks", ListOfRows(LargestLoggedFirst(incident.tasks, rows, &IncidentTask::rss_pages),
                          [&](const IncidentTask* task) {
                            return ObjectOfMembers("pid", task->pid, "comm", task->comm,
                                                   "rss_bytes", incident.Bytes(task->rss_pages));
                          }));
  return object;
}

void OomText::Add(const Incident& incident, uint64_t number, const std::optional<Table>& suspects) {
  ++incidents_;
  const bool is_first = ++by_cause_[{incident.kind, incident.cause}] == 1;
  if (list_.size() < limit_.value_or(kIncidentsListed)) {
    list_.push_back({number, WhenInWords(incident), IncidentKindWords(incident.kind), incident.comm,
                     incident.victim ? incident.victim->comm : "", incident.cause});
  }
  if ((is_first || all_in_full_ || incidents_ <= kFewIncidents) &&
      in_full_.size() < limit_.value_or(UINT64_MAX)) {
    in_full_.push_back(
        {is_first, IncidentTables(incident, number, callers_.Find(incident), limit_)});
    std::vector<Table>& tables = in_full_.back().tables;
    if (suspects) tables.insert(tables.begin() + 1, *suspects);
  }
}

std::vector<Table> OomText::TakeTables() {
  if (incidents_ == 0) return {{.title = "No OOM kill and no failed allocation was found."}};
  std::vector<Table> tables;
  const bool only_firsts = !all_in_full_ && incidents_ > kFewIncidents;
  if (list_.size() < incidents_) {
    Table& table = tables.emplace_back(Table{
        .title = "Incidents by cause", .columns = {{"", "Count"}, {"", "Kind"}, {"", "Cause"}}});
    std::vector<std::pair<std::pair<IncidentKind, std::string>, uint64_t>> counts(by_cause_.begin(),
                                                                                  by_cause_.end());
    std::stable_sort(counts.begin(), counts.end(),
                     [](const auto& a, const auto& b) { return a.second > b.second; });
    for (const auto& [key, count] : counts) {
      table.rows.push_back({count, IncidentKindWords(key.first), key.second});
    }
  }
  if (incidents_ > 1) {
    Table table{.title = fmt::format("{} incidents", incidents_),
                .columns = {{"", "No."},
                            {"", "Time"},
                            {"", "Kind"},
                            {"", "Asked by"},
                            {"", "Killed"},
                            {"", "Cause"}}};
    if (list_.size() < incidents_)
      table.note = fmt::format("... {} more", incidents_ - list_.size());
    if (only_firsts && by_cause_.size() < incidents_) {
      table.note += table.note.empty() ? "" : "\n";
      table.note += "The first of each cause follows; --incident N shows another.";
    }
    table.rows = std::move(list_);
    HideEmptyColumns(table);
    tables.push_back(std::move(table));
  }
  for (InFull& each : in_full_) {
    if (only_firsts && !each.is_first_of_its_cause) continue;
    std::move(each.tables.begin(), each.tables.end(), std::back_inserter(tables));
  }
  return tables;
}

}  // namespace kmem
