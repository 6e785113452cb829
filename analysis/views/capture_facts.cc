#include "kmem/analysis/views/capture_facts.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "kmem/analysis/query/columns.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

std::optional<std::string> ByteOrderName(const Target& target) {
  if (!target.byte_order) return std::nullopt;
  return *target.byte_order == ByteOrder::kBig ? "big" : "little";
}

// In a target's facts, an empty list is an unknown one.
template <typename T>
Value ListOrUnknown(const std::vector<T>& items) {
  return items.empty() ? Value() : Value::List(items.begin(), items.end());
}

bool LossIsExact(const Capture& capture) {
  const auto& losses = capture.history().losses();
  return std::all_of(losses.begin(), losses.end(),
                     [](const History::TimedLoss& timed) { return timed.loss.count.has_value(); });
}

}  // namespace

Table TargetRecord(const Target& target) {
  std::vector<Value> nodes;
  nodes.reserve(target.nodes.size());
  for (const NumaNode& node : target.nodes) {
    nodes.emplace_back(
        Value::Object{{"id", node.id}, {"cpus", Value::List(node.cpus.begin(), node.cpus.end())}});
  }
  Value anchor;
  if (target.text_anchor) {
    anchor = Value::Object{{"symbol", target.text_anchor->symbol},
                           {"address", Hex(target.text_anchor->address)}};
  }
  return RecordForPrograms(
      "target", {{"hostname", target.hostname},
                 {"release", target.release},
                 {"arch", target.arch},
                 {"byte_order", ByteOrderName(target)},
                 {"word_bits", target.word_bits},
                 {"page_size", target.page_size},
                 {"pageblock_order", target.pageblock_order},
                 {"memory_bytes", target.memory_bytes},
                 {"cpus", ListOrUnknown(target.cpus)},
                 {"nodes", ListOrUnknown(nodes)},
                 {"migrate_types", ListOrUnknown(target.migrate_types)},
                 {"kernel_command_line", target.kernel_command_line},
                 {"kernel_build_id", target.kernel_build_id},
                 {"boot_id", target.boot_id},
                 {"text_anchor", anchor},
                 {"assumed", Value::List(target.assumed.begin(), target.assumed.end())}});
}

Table EventsRecord(Capture& capture) {
  const EventTotals& totals = capture.Totals();
  return RecordForPrograms("events", {{"total", totals.total()},
                                      {"lost", capture.lost_events()},
                                      {"lost_is_exact", LossIsExact(capture)},
                                      {"late", totals.late},
                                      {"other_tasks", totals.other_tasks},
                                      {"by_name", EventCountsByName(capture)}});
}

Value::Object EventCountsByName(Capture& capture) {
  const EventTotals& totals = capture.Totals();
  std::map<std::string, uint64_t> counts;
  for (const auto& [id, count] : totals.by_schema) {
    const Schema* schema = capture.schemas().Find(id);
    if (count != 0) counts[schema ? schema->name : "unknown"] += count;
  }
  return {counts.begin(), counts.end()};
}

std::optional<std::string> WordDescription(const Target& target) {
  std::string text;
  if (target.word_bits) text = fmt::format("{}-bit ", *target.word_bits);
  if (const auto order = ByteOrderName(target)) text += *order + "-endian";
  if (text.empty()) return std::nullopt;
  return std::string(Trim(text));
}

std::optional<std::string> ScopeDescription(const Scope& scope) {
  std::string text;
  const auto add = [&text](const std::string& part) { text += (text.empty() ? "" : ", ") + part; };
  if (scope.system_wide.value_or(false)) add("whole system");
  if (!scope.command.empty()) add("command " + ShellWords(scope.command));
  for (const int32_t pid : scope.pids) add(fmt::format("pid {}", pid));
  if (scope.cgroup) add("cgroup " + *scope.cgroup);
  if (text.empty() && scope.system_wide) add("some tasks");
  if (!scope.cpus.empty()) add("CPUs " + FormatCpuList(scope.cpus));
  if (scope.filter) add("filter " + *scope.filter);
  if (text.empty()) return std::nullopt;
  return text;
}

std::string LossDescription(const Capture& capture) {
  return FormatLossCount(capture.lost_events(), LossIsExact(capture));
}

}  // namespace kmem
