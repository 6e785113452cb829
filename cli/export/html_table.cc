#include "kmem/cli/export/html_table.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "kmem/cli/export/html_text.h"
#include "kmem/cli/render/text_renderer.h"

namespace kmem {
namespace {

constexpr size_t kFirstHtmlRows = 2000;
constexpr size_t kExtremeHtmlRows = 50;

std::optional<double> NumberInCell(const Value& value) {
  if (const auto* number = std::get_if<uint64_t>(&value.data)) return static_cast<double>(*number);
  if (const auto* number = std::get_if<int64_t>(&value.data)) return static_cast<double>(*number);
  if (const auto* number = std::get_if<double>(&value.data)) return *number;
  return std::nullopt;
}

Value HtmlCell(const Value& value, Unit unit, bool is_prose) {
  if (value.is_null()) return {};
  const std::string text = CellText(value, unit);
  if (NumberInCell(value)) return Value::List{text, value};
  return is_prose ? HtmlProse(text) : HtmlName(text);
}

// The rows of greatest rank so far. Of equal ones, the earlier stay.
class TopHtmlRows {
 public:
  void Offer(double rank, size_t row) {
    const auto place = std::partition_point(rows_.begin(), rows_.end(),
                                            [rank](const auto& one) { return one.first >= rank; });
    rows_.insert(place, {rank, row});
    if (rows_.size() > kExtremeHtmlRows) rows_.pop_back();
  }

  void Mark(std::vector<bool>& kept) const {
    for (const auto& [rank, row] : rows_) kept[row] = true;
  }

 private:
  std::vector<std::pair<double, size_t>> rows_;
};

std::vector<bool> KeptHtmlRows(const Table& table, const std::vector<size_t>& columns) {
  std::vector<bool> kept(std::min(table.size(), kFirstHtmlRows), true);
  if (kept.size() == table.size()) return kept;
  kept.resize(table.size());
  std::vector<TopHtmlRows> ends(2 * columns.size());
  size_t index = 0;
  table.ForEachRow([&](const TableRow& row) {
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::optional<double> number = NumberInCell(row.at(columns[i]));
      if (!number) continue;
      ends[2 * i].Offer(*number, index);
      ends[2 * i + 1].Offer(-*number, index);
    }
    ++index;
    return true;
  });
  for (const TopHtmlRows& end : ends) end.Mark(kept);
  return kept;
}

}  // namespace

Value HtmlTable(const Table& table) {
  std::vector<size_t> chosen;
  Value::List columns;
  for (size_t c = 0; c < table.columns.size(); ++c) {
    const Column& column = table.columns[c];
    // The page puts the error of an estimate beside it.
    if (column.title.empty() && !column.key.ends_with("_error")) continue;
    chosen.push_back(c);
    columns.emplace_back(Value::Object{{"key", column.key}, {"title", HtmlName(column.title)}});
  }
  const bool is_record = table.form == Table::Form::kRecord;
  const std::vector<bool> kept = KeptHtmlRows(table, chosen);
  Value::List rows;
  size_t index = 0;
  table.ForEachRow([&](const TableRow& row) {
    if (!kept.at(index++)) return true;
    Value::List cells;
    for (const size_t c : chosen) {
      cells.push_back(HtmlCell(row.at(c), table.columns[c].unit, is_record));
    }
    rows.emplace_back(std::move(cells));
    return true;
  });
  const size_t omitted = table.size() + table.rows_cut - rows.size();
  return Value::Object{{"path", table.path},
                       {"title", HtmlName(table.title)},
                       {"record", is_record},
                       {"columns", std::move(columns)},
                       {"rows", std::move(rows)},
                       {"omitted", omitted},
                       {"limited", table.rows_cut != 0},
                       {"note", HtmlProse(table.note)}};
}

}  // namespace kmem
