#include "kmem/analysis/query/columns.h"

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

Value StackCell(const Catalog& catalog, StackId stack) {
  Value::List frames;
  for (const SiteId frame : catalog.stack(stack)) {
    frames.emplace_back(FrameObject(catalog.site(frame)));
  }
  return frames;
}

Value MigrateTypeCell(const Target& target, std::optional<int32_t> migratetype) {
  return migratetype ? Value(MigrateTypeName(target, *migratetype)) : Value();
}

Value PageBytesCell(const Target& target, uint64_t bytes) {
  return target.page_size ? Value(bytes) : Value();
}

Table RecordForPrograms(std::string path, const Value::Object& members) {
  Table table{.path = std::move(path)};
  for (const auto& [key, value] : members) table.AddField({key, ""}, value);
  return table;
}

void LimitRows(Table& table, std::optional<uint64_t> limit, std::optional<size_t> text_rows) {
  if (!limit) {
    table.text_rows = text_rows;
  } else if (*limit < table.rows.size()) {
    table.rows.resize(static_cast<size_t>(*limit));
  }
}

}  // namespace kmem
