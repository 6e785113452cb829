#include "kmem/cli/render/text_renderer.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "kmem/cli/render/escape.h"
#include "kmem/cli/render/json_writer.h"
#include "kmem/cli/render/utf8.h"
#include "kmem/format/notice_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr std::string_view kColumnGap = "  ";
// Below this a name says nothing, and a line that is too long is the lesser evil.
constexpr size_t kNarrowestTextColumn = 12;

std::string MagnitudeText(uint64_t value, Unit unit) {
  switch (unit) {
    case Unit::kBytes:
      return FormatSize(value);
    case Unit::kPercent:
      return fmt::format("{}.0%", value);
    case Unit::kDuration:
      return FormatDuration(value);
    case Unit::kTime:
      return FormatSeconds(value);
    case Unit::kHex:
      return Hex(value);
    case Unit::kPlain:
      break;
  }
  return std::to_string(value);
}

struct CellFormatter {
  Unit unit;

  std::string operator()(std::monostate /*unknown*/) const { return "unknown"; }
  std::string operator()(bool value) const { return value ? "yes" : "no"; }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(uint64_t value) const { return MagnitudeText(value, unit); }
  std::string operator()(int64_t value) const {
    const auto bits = static_cast<uint64_t>(value);
    return value < 0 ? "-" + MagnitudeText(0 - bits, unit) : MagnitudeText(bits, unit);
  }
  std::string operator()(double value) const {
    return fmt::format("{:.1f}{}", value, unit == Unit::kPercent ? "%" : "");
  }
  std::string operator()(const Value::List& list) const {
    std::string text;
    for (const Value& item : list) {
      text += (&item == list.data() ? "" : ", ") + CellText(item, unit);
    }
    return text;
  }
  std::string operator()(const Value::Object& object) const {
    std::string text;
    AppendJson(text, object);
    return text;
  }
};

bool IsNumberCell(const Value& value) {
  return std::holds_alternative<uint64_t>(value.data) ||
         std::holds_alternative<int64_t>(value.data) || std::holds_alternative<double>(value.data);
}

struct ColumnLayout {
  size_t index = 0;  // In Table::columns.
  size_t width = 0;
  size_t least_width = 0;
  bool numeric = false;
};

// Cells are formatted once here and again when printed, so that a long table is not held twice.
std::vector<ColumnLayout> MeasureColumns(const Table& table, size_t rows) {
  std::vector<ColumnLayout> layouts;
  for (size_t i = 0; i < table.columns.size(); ++i) {
    const Column& column = table.columns[i];
    if (column.title.empty()) continue;
    const size_t width = DisplayWidth(EscapeForTerminal(column.title));
    layouts.push_back(
        {i, width, std::max(width, kNarrowestTextColumn), column.unit != Unit::kPlain});
  }
  const auto measure = [&](const TableRow& row) {
    for (ColumnLayout& layout : layouts) {
      const Value& value = row.at(layout.index);
      const std::string text = EscapeForTerminal(CellText(value, table.columns[layout.index].unit));
      const size_t width = DisplayWidth(text);
      layout.width = std::max(layout.width, width);
      layout.numeric = layout.numeric || IsNumberCell(value);
      if (IsNumberCell(value) || (text.starts_with("0x") && ParseHex(text))) {
        layout.least_width = std::max(layout.least_width, width);
      }
    }
    return true;
  };
  table.ForEachRow(measure, rows);
  return layouts;
}

void FitColumns(std::vector<ColumnLayout>& columns, size_t width) {
  size_t total = 0;
  for (ColumnLayout& column : columns) {
    column.width = std::min(column.width, std::max(column.least_width, width));
    total += kColumnGap.size() + column.width;
  }
  for (; total > width; --total) {
    ColumnLayout* widest = nullptr;
    for (ColumnLayout& column : columns) {
      const bool wider = widest == nullptr || column.width > widest->width;
      if (column.width > column.least_width && wider) widest = &column;
    }
    if (widest == nullptr) return;
    --widest->width;
  }
}

class TextPrinter {
 public:
  TextPrinter(std::optional<size_t> width, Output& output) : width_(width), output_(output) {}

  void PrintNotices(const std::vector<Notice>& notices, bool warnings) {
    bool first = true;
    for (const Notice& notice : notices) {
      if (IsWarning(notice) != warnings) continue;
      if (std::exchange(first, false)) StartParagraph();
      PrintProse("", NoticeText(notice), kColumnGap.size());
    }
  }

  void PrintTable(const Table& table) {
    StartParagraph();
    PrintProse("", table.title, 0);
    if (table.form == Table::Form::kRecord) {
      PrintRecord(table);
    } else {
      PrintRows(table);
    }
    if (table.note.empty()) return;
    for (const std::string_view line : Split(table.note, '\n')) {
      PrintProse(kColumnGap, line, kColumnGap.size());
    }
  }

 private:
  void StartParagraph() {
    if (std::exchange(started_, true)) output_.text() += '\n';
  }

  void EndLine(std::string_view line) {
    output_.text().append(line.substr(0, line.find_last_not_of(' ') + 1)) += '\n';
    output_.FlushIfFull();
  }

  // Breaks only at blanks, so that a path or an id can still be copied.
  void PrintProse(std::string_view lead, std::string_view text, size_t indent) {
    const std::string visible = EscapeForTerminal(text);
    std::string line(lead);
    size_t used = DisplayWidth(line);
    bool first = true;
    for (const std::string_view word : Split(visible, ' ')) {
      const size_t word_width = DisplayWidth(word);
      if (!first && width_ && used + 1 + word_width > *width_) {
        EndLine(line);
        line.assign(indent, ' ');
        used = indent;
      } else if (!first) {
        line += ' ';
        ++used;
      }
      line += word;
      used += word_width;
      first = false;
    }
    EndLine(line);
  }

  void PrintRecord(const Table& table) {
    size_t label_width = 0;
    for (const Column& column : table.columns) {
      label_width = std::max(label_width, DisplayWidth(EscapeForTerminal(column.title)));
    }
    for (size_t i = 0; i < table.columns.size(); ++i) {
      const Column& column = table.columns[i];
      if (column.title.empty()) continue;
      std::string lead;
      AppendCell(lead, column.title, {.width = label_width});
      lead += kColumnGap;
      PrintProse(lead, CellText(table.rows.at(0).at(i), column.unit), DisplayWidth(lead));
    }
  }

  void PrintRows(const Table& table) {
    if (table.size() + table.rows_cut == 0) {
      if (!table.columns.empty()) PrintProse(kColumnGap, "(none)", 0);
      return;
    }
    const size_t rows = std::min(table.size(), table.text_rows.value_or(SIZE_MAX));
    if (rows == 0 && table.is_of_suspects) return;  // Its title says that none is growing.
    std::vector<ColumnLayout> columns = MeasureColumns(table, rows);
    if (width_) FitColumns(columns, *width_);

    std::string line;
    for (const ColumnLayout& column : columns) {
      AppendCell(line, table.columns[column.index].title, column);
    }
    EndLine(line);
    const auto print = [&](const TableRow& row) {
      line.clear();
      for (const ColumnLayout& column : columns) {
        const Unit unit = table.columns[column.index].unit;
        AppendCell(line, CellText(row[column.index], unit), column);
      }
      EndLine(line);
      return !output_.closed();
    };
    table.ForEachRow(print, rows);
    if (const size_t left_out = table.size() + table.rows_cut - rows; left_out > 0) {
      EndLine(
          fmt::format("{}... {} more {}", kColumnGap, left_out, left_out == 1 ? "row" : "rows"));
    }
  }

  static void AppendCell(std::string& line, std::string_view text, const ColumnLayout& column) {
    const std::string visible = ShortenToWidth(EscapeForTerminal(text), column.width);
    const size_t padding = column.width - DisplayWidth(visible);
    line += kColumnGap;
    line.append(column.numeric ? padding : 0, ' ');
    line += visible;
    line.append(column.numeric ? 0 : padding, ' ');
  }

  std::optional<size_t> width_;
  Output& output_;
  bool started_ = false;
};

}  // namespace

std::optional<size_t> TerminalWidth(std::FILE* file) {
  const int fd = fileno(file);
  if (fd < 0 || isatty(fd) == 0) return std::nullopt;
  // A serial console does not know its size.
  constexpr size_t kUsualWidth = 80;
  winsize size{};
  return ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col != 0 ? size.ws_col : kUsualWidth;
}

std::string CellText(const Value& value, Unit unit) {
  return std::visit(CellFormatter{unit}, value.data);
}

std::string NoticeText(const Notice& notice) {
  return (IsWarning(notice) ? "Warning: " : "Note: ") + notice.message;
}

void RenderText(const Report& report, std::optional<size_t> width, Output& output) {
  TextPrinter printer(width, output);
  printer.PrintNotices(report.notices, /*warnings=*/true);
  for (const Table& table : report.tables) {
    if (!table.title.empty()) printer.PrintTable(table);
  }
  printer.PrintNotices(report.notices, /*warnings=*/false);
}

}  // namespace kmem
