#include "kmem/analysis/views/info.h"
#include "kmem/analysis/lifetimes/blind_spots.h"

#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/views/capture_facts.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kInfoTextRows = 32;

// "2024-02-29 12:00:00 UTC". Counted here because gmtime ends in 2038 on 32-bit hosts.
std::string FormatUtc(uint64_t unix_ns) {
  constexpr uint64_t kDaySeconds = 86400;
  const uint64_t seconds = unix_ns / 1'000'000'000;
  uint64_t days = seconds / kDaySeconds;
  for (int year = 1970;; ++year) {
    const bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    const std::array<unsigned, 12> lengths = {
        31, leap ? 29U : 28U, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    for (size_t month = 0; month < lengths.size(); days -= lengths[month++]) {
      if (days >= lengths[month]) continue;
      return fmt::format("{}-{:02}-{:02} {:02}:{:02}:{:02} UTC", year, month + 1, days + 1,
                         seconds % kDaySeconds / 3600, seconds % 3600 / 60, seconds % 60);
    }
  }
}

Value InfoWords(const std::vector<std::string>& words) {
  return words.empty() ? Value() : Value::List(words.begin(), words.end());
}

Table InfoTargetText(const Target& target) {
  Table table{.title = "Target"};
  const auto add = [&](const char* title, Value value, std::string_view member = {}) {
    const bool assumed = std::count(target.assumed.begin(), target.assumed.end(), member) != 0;
    table.AddField({"", fmt::format("{}{}", title, assumed ? " (assumed)" : "")}, std::move(value));
  };
  const auto size = [](std::optional<uint64_t> bytes) {
    return bytes ? Value(FormatSize(*bytes)) : Value();
  };
  Value::List nodes;
  for (const NumaNode& node : target.nodes) {
    nodes.emplace_back(fmt::format("{} (CPUs {})", node.id,
                                   node.cpus.empty() ? "none" : FormatCpuList(node.cpus)));
  }
  add("Host name", target.hostname, "hostname");
  add("Kernel release", target.release, "release");
  add("Architecture", target.arch, "arch");
  add("Word", WordDescription(target), "word_bits");
  add("Page size", size(target.page_size), "page_size");
  add("Pageblock order", target.pageblock_order, "pageblock_order");
  add("Memory", size(target.memory_bytes), "memory_bytes");
  add("Online CPUs", target.cpus.empty() ? Value() : FormatCpuList(target.cpus), "cpus");
  add("NUMA nodes", nodes.empty() ? Value() : nodes, "nodes");
  add("Migrate types", InfoWords(target.migrate_types), "migrate_types");
  add("Kernel command line", target.kernel_command_line);
  add("Kernel build-id", target.kernel_build_id);
  const auto& anchor = target.text_anchor;
  add("Kernel text", anchor ? Value(anchor->symbol + " at " + Hex(anchor->address)) : Value());
  add("Boot id", target.boot_id);
  return table;
}

Value InfoScopeObject(const Scope& scope) {
  return Value::Object{{"system_wide", scope.system_wide},
                       {"pids", Value::List(scope.pids.begin(), scope.pids.end())},
                       {"cpus", Value::List(scope.cpus.begin(), scope.cpus.end())},
                       {"command", InfoWords(scope.command)},
                       {"other_tasks", scope.other_tasks},
                       {"filter", scope.filter},
                       {"cgroup", scope.cgroup}};
}

Table InfoRecording(const Capture& capture) {
  const Recording& recording = capture.facts().recording;
  const std::optional<TimeRange> span = capture.time_span();
  std::optional<uint64_t> unix_ns;
  if (span && recording.wall_clock) {
    unix_ns = recording.wall_clock->unix_ns + span->first_ns - recording.wall_clock->time_ns;
  }
  const std::vector<std::string>& words = recording.command_line;

  Table table{.path = "recording", .title = "Recording"};
  table.AddField({"tool", "Written by"}, recording.tool);
  table.AddField({"source", "Source"}, recording.source);
  table.AddField({"command_line", ""}, InfoWords(words));
  table.AddField({"", "Command line"}, words.empty() ? Value() : ShellWords(words));
  table.AddField({"scope", ""}, InfoScopeObject(recording.scope));
  table.AddField({"", "Scope"}, ScopeDescription(recording.scope));
  table.AddField({"start_unix_ns", ""}, unix_ns);
  table.AddField({"", "Date"}, unix_ns ? Value(FormatUtc(*unix_ns)) : Value());
  table.AddField({"clock", "Clock"}, recording.clock);
  table.AddField({"start_ns", "Start", Unit::kTime}, span ? Value(span->first_ns) : Value());
  table.AddField({"end_ns", "End", Unit::kTime}, span ? Value(span->last_ns) : Value());
  table.AddField({"duration_ns", "Duration", Unit::kDuration},
                 span ? Value(span->last_ns - span->first_ns) : Value());
  table.AddField({"id", "Id"}, recording.id);
  table.AddField({"segment", recording.segment ? "Segment" : ""}, recording.segment);
  table.AddField({"hashed_pointers", recording.hashed_pointers ? "Hashed pointers" : ""},
                 recording.hashed_pointers);
  table.AddField({"sample", recording.sampling ? "One address in" : ""},
                 uint64_t{1} << recording.sampling.value_or(Sampling()).bits);
  table.AddField({"carried_since_ns", recording.carried ? "Carries what is outstanding since" : "",
                  Unit::kTime},
                 recording.carried ? Value(recording.carried->since_ns) : Value());
  table.AddField({"scanned", capture.has_scan() ? "Memory was scanned" : ""}, capture.has_scan());
  return table;
}

Table InfoHeaderLines(const Recording& recording) {
  Table table{.path = "recording.header",
              .title = recording.header.empty() ? "" : "Header of the imported file",
              .columns = {{"name", "Name"}, {"text", "Text"}}};
  for (const auto& [name, text] : recording.header) table.rows.push_back({name, text});
  return table;
}

Table InfoEventsText(Capture& capture) {
  Table table{.title = "Events", .columns = {{"", "Name"}, {"", "Count"}}};
  for (const auto& [name, count] : EventCountsByName(capture)) table.rows.push_back({name, count});
  const EventTotals& totals = capture.Totals();
  table.rows.push_back({"total", totals.total()});
  table.rows.push_back({"lost", LossDescription(capture)});
  if (totals.other_tasks != 0) {
    table.note =
        fmt::format("{} more events, of other tasks, only end lifetimes.", totals.other_tasks);
  }
  return table;
}

Table InfoLosses(const Capture& capture) {
  Table table{.path = "events.losses",
              .title = capture.has_loss() ? "Lost events" : "",
              .columns = {{"time_ns", "Time", Unit::kTime}, {"cpu", "CPU"}, {"count", "Lost"}},
              .text_rows = kInfoTextRows};
  for (const auto& [time_ns, loss] : capture.history().losses()) {
    table.rows.push_back({time_ns, CpuCell(loss.cpu), loss.count});
  }
  return table;
}

Table InfoLossesByCpu(const Capture& capture) {
  std::map<uint32_t, std::optional<uint64_t>> counts;
  for (const auto& [time_ns, loss] : capture.history().losses()) {
    std::optional<uint64_t>& sum = counts.try_emplace(loss.cpu, 0).first->second;
    sum = sum && loss.count ? std::optional(*sum + *loss.count) : std::nullopt;
  }
  Table table{
      .path = "events.lost_by_cpu",
      .title = counts.size() < capture.history().losses().size() ? "Lost events by CPU" : "",
      .columns = {{"cpu", "CPU"}, {"count", "Lost"}}};
  for (const auto& [cpu, count] : counts) table.rows.push_back({CpuCell(cpu), count});
  return table;
}

void AddInfoPageLayout(const std::optional<PageLayout>& layout, Report& report) {
  if (!layout) {
    Table unknown{.path = ".", .title = "Page layout"};
    unknown.AddField({"page_layout", "Ranges"}, Value());
    unknown.note = "--page-layout or --page-layout-from supplies them.";
    report.tables.push_back(std::move(unknown));
    return;
  }
  Table record{.path = "page_layout", .title = "Page layout"};
  record.AddField({"struct_page_size", "sizeof(struct page)"}, layout->struct_page_size);
  record.AddField({"source", "Learned from"}, layout->source);
  Table ranges{.path = "page_layout.ranges",
               .title = "Page ranges",
               .columns = {{"first_pfn", "First pfn", Unit::kHex},
                           {"count", "Pages it can convert"},
                           {"address", "First struct page"}},
               .text_rows = kInfoTextRows};
  for (const PageRange& range : layout->ranges) {
    ranges.rows.push_back({range.first_pfn, range.count, Hex(range.address)});
  }
  report.tables.push_back(std::move(record));
  report.tables.push_back(std::move(ranges));
}

Table InfoModules(const History& history) {
  Table table{
      .path = "modules",
      .columns = {{"name", ""}, {"address", ""}, {"bytes", ""}, {"from_ns", ""}, {"until_ns", ""}}};
  for (const History::LoadedModule* loaded : history.modules()) {
    table.rows.push_back({loaded->module.name, Hex(loaded->module.address), loaded->module.size,
                          loaded->from_ns,
                          loaded->until_ns == UINT64_MAX ? Value() : loaded->until_ns});
  }
  return table;
}

// A capture lists a binary once for each form of it that it holds.
struct StoredBinary {
  ObjectKind kind = ObjectKind::kUser;
  ObjectContent content = ObjectContent::kNone;
  bool has_build_id = false;
  bool debug_file = false;
};

Table InfoObjects(const Capture& capture) {
  constexpr std::array kKinds = {"user", "vdso", "module", "kernel"};
  constexpr std::array kContents = {"none", "symbols", "full"};
  std::map<std::string, std::string> first_paths;
  std::map<std::pair<std::string, std::string>, StoredBinary> binaries;
  for (const ObjectInfo& object : capture.objects()) {
    const std::string& path = object.id.empty()
                                  ? object.path
                                  : first_paths.try_emplace(object.id, object.path).first->second;
    StoredBinary& binary = binaries[{path, object.id}];
    binary.kind = object.kind;
    binary.has_build_id = object.has_build_id();
    if (object.content == ObjectContent::kDebug) {
      binary.debug_file = true;
    } else {
      binary.content = std::max(binary.content, object.content);
    }
  }

  Table table{.path = "objects",
              .title = "Binaries",
              .columns = {{"path", "Path"},
                          {"build_id", "Build-id"},
                          {"id", ""},
                          {"kind", ""},
                          {"stored", ""},
                          {"debug_file", ""},
                          {"", "Stored"}}};
  for (const auto& [key, binary] : binaries) {
    const auto& [path, id] = key;
    const std::string stored = kContents.at(static_cast<size_t>(binary.content));
    table.rows.push_back({path, binary.has_build_id ? Value(id) : Value(),
                          id.empty() ? Value() : id, kKinds.at(static_cast<size_t>(binary.kind)),
                          stored, binary.debug_file, stored + (binary.debug_file ? "+debug" : "")});
  }
  return table;
}

Table InfoSnapshots(Capture& capture) {
  Table table{.path = "snapshots",
              .columns = {{"phase", "At"}, {"time_ns", "Time", Unit::kTime}, {"files", "Files"}},
              .text_rows = kInfoTextRows};
  capture.ForEachStoredSnapshot([&](const Snapshot& snapshot) {
    table.title = "Snapshots of /proc";
    Value::List names;
    for (const auto& [name, text] : snapshot.files) names.emplace_back(name);
    table.rows.push_back(
        {snapshot.phase == Snapshot::Phase::kStart ? "start" : "end", snapshot.time_ns, names});
  });
  return table;
}

Table InfoBytes(const StoredBytes& bytes) {
  Table table{.path = "bytes", .title = "Size"};
  table.AddField({"events", "Events", Unit::kBytes}, bytes.events);
  table.AddField({"history", "Tasks and mappings", Unit::kBytes}, bytes.history);
  table.AddField({"symbols", "Kernel symbols", Unit::kBytes}, bytes.symbols);
  table.AddField({"objects", "Binaries", Unit::kBytes}, bytes.objects);
  table.AddField({"total", "Whole file", Unit::kBytes}, bytes.total);
  return table;
}

// Last, because whether a capture is complete is known only of what has been read.
Table InfoFile(Capture& capture) {
  uint64_t symbols = 0;
  for (const SymbolListing& listing : capture.DistinctSymbols()) {
    for (size_t i = 0; i < listing.symbols.size(); ++i) {
      if (listing.symbols[i].name != Capture::kOmittedSymbols) ++symbols;
    }
  }
  Table table{.path = ".", .title = "Capture"};
  table.AddField({"format_version", "Format version"}, capture.format_version());
  table.AddField({"complete", "Complete"}, capture.complete());
  table.AddField({"kernel_symbols", "Kernel symbols"}, symbols);
  table.AddField({"", "Modules"}, capture.history().modules().size());
  return table;
}

Table InfoBlindSpots(const Capture& capture) {
  // An import has them all, which is no news to people.
  const bool is_news = !capture.facts().recording.blind_spots.empty();
  Table table{.path = "blind_spots",
              .title = is_news ? "Calls that were not seen" : "",
              .columns = {{"name", "Calls"}, {"missed", ""}, {"", "How many"}, {"reason", "Why"}}};
  for (const UnseenCalls& unseen :
       BlindSpotsOf(capture.facts(), capture.schemas(), capture.page_layout())) {
    table.rows.push_back({InfoOf(unseen.event).name(), unseen.missed,
                          unseen.missed ? Value(*unseen.missed) : "all", unseen.reason});
  }
  return table;
}

}  // namespace

Report MakeInfoReport(Capture& capture) {
  // Counting can reveal damage and the time span, so it comes before all that mentions them.
  Table events = EventsRecord(capture);
  Report report;
  report.tables = {InfoTargetText(capture.facts().target),
                   TargetRecord(capture.facts().target),
                   InfoRecording(capture),
                   InfoHeaderLines(capture.facts().recording),
                   std::move(events),
                   InfoEventsText(capture),
                   InfoLossesByCpu(capture),
                   InfoLosses(capture),
                   InfoBlindSpots(capture)};
  AddInfoPageLayout(capture.page_layout(), report);
  report.tables.insert(report.tables.end(),
                       {InfoSnapshots(capture), InfoModules(capture.history()),
                        InfoObjects(capture), InfoBytes(capture.stored_bytes())});
  report.tables.insert(report.tables.begin(), InfoFile(capture));
  return report;
}

}  // namespace kmem
