#include "kmem/cli/archive/prometheus.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kmem/analysis/lifetimes/kind.h"
#include "kmem/cli/render/utf8.h"

namespace kmem {
namespace {

enum class MetricRows { kFrame, kTotals, kSites, kSuspects };

struct Metric {
  MetricRows rows;
  std::string_view key;  // Of the column.
  std::string_view name;
  std::string_view help;
};

constexpr auto kMetrics = std::to_array<Metric>({
    {MetricRows::kFrame, "lost_events", "kmem_lost_events_total", "Events that were lost."},
    {MetricRows::kTotals, "bytes_outstanding", "kmem_outstanding_bytes",
     "Bytes that were allocated since the start, and not freed."},
    {MetricRows::kTotals, "bytes_error", "kmem_outstanding_error_bytes",
     "Half the 95% interval of a sample's outstanding bytes."},
    {MetricRows::kTotals, "objects_outstanding", "kmem_outstanding_objects",
     "Allocations since the start that were not freed."},
    {MetricRows::kTotals, "allocations", "kmem_allocations_total", "Allocations."},
    {MetricRows::kTotals, "bytes_allocated", "kmem_allocated_bytes_total", "Bytes allocated."},
    {MetricRows::kSites, "bytes_outstanding", "kmem_site_outstanding_bytes",
     "Outstanding bytes of the first call sites or caches."},
    {MetricRows::kSites, "bytes_error", "kmem_site_outstanding_error_bytes",
     "Half their 95% interval."},
    {MetricRows::kSites, "allocations", "kmem_site_allocations_total", "Their allocations."},
    {MetricRows::kSuspects, "bytes", "kmem_suspect_bytes",
     "Outstanding bytes of the first suspects."},
    {MetricRows::kSuspects, "bytes_error", "kmem_suspect_error_bytes", "Half their 95% interval."},
    {MetricRows::kSuspects, "bytes_per_hour", "kmem_suspect_growth_bytes_per_hour",
     "How fast they grow."},
});
constexpr auto kMetricLabels = std::to_array<std::string_view>(
    {"function", "callsite", "module", "cache", "order", "for_slab", "verdict"});

std::string MetricValueText(const Value& value) {
  if (const auto* number = std::get_if<uint64_t>(&value.data)) return std::to_string(*number);
  if (const auto* number = std::get_if<int64_t>(&value.data)) return std::to_string(*number);
  if (const auto* flag = std::get_if<bool>(&value.data)) return *flag ? "true" : "false";
  const auto* text = std::get_if<std::string>(&value.data);
  std::string escaped;
  for (std::string_view rest = text != nullptr ? std::string_view(*text) : ""; !rest.empty();) {
    const auto [code, bytes] = FirstCharacter(rest);
    if (std::string_view("\\\"\n").find(rest.front()) != std::string_view::npos) escaped += '\\';
    escaped += !code ? "\ufffd" : code == '\n' ? "n" : rest.substr(0, bytes);
    rest.remove_prefix(bytes);
  }
  return escaped;
}

// Empty if the table has no such rows. Otherwise its kind, or "" for none.
std::optional<std::string_view> KindOfMetricTable(const Table& table, MetricRows rows) {
  if (rows == MetricRows::kFrame || rows == MetricRows::kSuspects) {
    return table.path == (rows == MetricRows::kFrame ? "." : "suspects") ? std::optional("")
                                                                         : std::nullopt;
  }
  for (const KindInfo& info : kKinds) {
    if (table.path == (rows == MetricRows::kTotals ? "summary." : "") + std::string(info.key))
      return info.key;
  }
  return std::nullopt;
}

}  // namespace

std::string PrometheusText(const Report& frame, size_t rows) {
  std::string text;
  for (const Metric& metric : kMetrics) {
    std::string lines;
    for (const Table& table : frame.tables) {
      const std::optional<std::string_view> kind = KindOfMetricTable(table, metric.rows);
      if (!kind) continue;
      table.ForEachRow(
          [&](const TableRow& row) {
            std::string labels = kind->empty() ? "" : fmt::format(",kind=\"{}\"", *kind);
            std::string value;
            for (size_t i = 0; i < row.size(); ++i) {
              const std::string& key = table.columns[i].key;
              if (key == metric.key) value = MetricValueText(row[i]);
              if (std::find(kMetricLabels.begin(), kMetricLabels.end(), key) == kMetricLabels.end())
                continue;
              labels += fmt::format(",{}=\"{}\"", key, MetricValueText(row[i]));
            }
            if (!labels.empty()) labels = "{" + labels.substr(1) + "}";
            if (!value.empty()) lines += fmt::format("{}{} {}\n", metric.name, labels, value);
            return true;
          },
          table.form == Table::Form::kRecord ? 1 : rows);
    }
    if (lines.empty()) continue;
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n{3}", metric.name, metric.help,
                        metric.name.ends_with("_total") ? "counter" : "gauge", lines);
  }
  return text;
}

}  // namespace kmem
