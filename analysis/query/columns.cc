#include "kmem/analysis/query/columns.h"

#include <algorithm>
#include <tuple>

#include "kmem/format/kernel_symbols.h"
#include "kmem/format/text.h"

namespace kmem {

Value HexCell(std::optional<uint64_t> address) { return address ? Value(Hex(*address)) : Value(); }

Value CpuCell(uint32_t cpu) { return cpu == kUnknownCpu ? Value() : cpu; }

Value PidCell(int32_t pid) { return pid == kUnknownPid ? Value() : pid; }

std::optional<std::string> SiteLabel(const Site& site) {
  std::optional<std::string> label = site.Text();
  const std::optional<std::string_view> module = site.Module();
  if (label && module) label->append(" [").append(*module).append("]");
  return label;
}

void AddSiteColumns(std::vector<Column>& columns, std::string title) {
  columns.push_back({"callsite", ""});
  columns.push_back({"module", ""});
  columns.push_back({"", std::move(title)});
}

void AddSiteCells(std::vector<Value>& row, const Site& site) {
  row.emplace_back(site.Text());
  row.emplace_back(site.Module());
  row.emplace_back(SiteLabel(site));
}

Value SiteAddressCell(const Site& site) {
  return site.address && !IsStandInAddress(*site.address) ? HexCell(site.address) : Value();
}

bool SiteBefore(const Site& a, const Site& b) {
  return std::tie(a.location.symbol, a.location.offset, a.location.object, a.address, a.user) <
         std::tie(b.location.symbol, b.location.offset, b.location.object, b.address, b.user);
}

Value::Object FrameObject(const Site& frame) {
  const auto text = [](std::string_view name) { return name.empty() ? Value() : Value(name); };
  return {{"address", SiteAddressCell(frame)},
          {"symbol", text(frame.location.symbol)},
          {"offset", frame.location.offset},
          {"object", text(frame.location.object)}};
}

Value AliasesCell(const Catalog& catalog, const std::optional<std::string>& cache) {
  const std::span<const std::string> aliases = catalog.caches().AliasesOf(cache.value_or(""));
  return Value::List(aliases.begin(), aliases.end());
}

Value MigrateTypeCell(const Target& target, std::optional<int32_t> migratetype) {
  return migratetype ? Value(MigrateTypeName(target, *migratetype)) : Value();
}

Value PageBytesCell(const Target& target, uint64_t bytes) {
  return target.page_size ? Value(bytes) : Value();
}

Value BytesCell(const Target& target, Kind kind, uint64_t bytes) {
  return InfoOf(kind).in_page_frames ? PageBytesCell(target, bytes) : Value(bytes);
}

Table RecordForPrograms(std::string path, const Value::Object& members) {
  Table table{.path = std::move(path)};
  for (const auto& [key, value] : members) table.AddField({key, ""}, value);
  return table;
}

int64_t SignedChange(uint64_t before, uint64_t after) {
  const auto held = [](uint64_t n) {
    return static_cast<int64_t>(std::min<uint64_t>(n, INT64_MAX));
  };
  return after >= before ? held(after - before) : -held(before - after);
}

std::string SizeChangeText(int64_t bytes) {
  if (bytes == 0) return "0";
  const auto magnitude = static_cast<uint64_t>(bytes);
  return bytes > 0 ? "+" + FormatSize(magnitude) : "-" + FormatSize(0 - magnitude);
}

}  // namespace kmem
