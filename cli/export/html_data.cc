#include "kmem/cli/export/html_data.h"

#include <algorithm>
#include <map>

#include "kmem/analysis/query/columns.h"
#include "kmem/cli/export/html_account.h"
#include "kmem/cli/render/escape.h"
#include "kmem/cli/render/text_renderer.h"
#include "kmem/cli/render/utf8.h"
#include "kmem/format/notice_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kMostHtmlRows = 500;
constexpr size_t kLongestHtmlName = 240;
constexpr size_t kLongestHtmlProse = 4000;
constexpr uint64_t kMapColumns = 64;
constexpr size_t kMostMapRows = 48;

// The page makes no markup of any text. This also shows what would be invisible or reorder a line.
std::string HtmlText(std::string_view text, size_t longest = kLongestHtmlName) {
  return ShortenToWidth(EscapeForTerminal(text), longest);
}

Value HtmlCell(const Value& value, Unit unit) {
  if (value.is_null()) return {};
  const bool number = std::holds_alternative<uint64_t>(value.data) ||
                      std::holds_alternative<int64_t>(value.data) ||
                      std::holds_alternative<double>(value.data);
  Value text = HtmlText(CellText(value, unit));
  return number ? Value(Value::List{text, value}) : text;
}

Value HtmlTable(const Table& table) {
  Value::List columns;
  Value::List rows;
  for (const Column& column : table.columns) {
    if (!column.title.empty()) columns.emplace_back(HtmlText(column.title));
  }
  const auto add = [&](const TableRow& row) {
    Value::List cells;
    for (size_t c = 0; c < table.columns.size(); ++c) {
      const Column& column = table.columns[c];
      if (!column.title.empty()) cells.push_back(HtmlCell(row.at(c), column.unit));
    }
    rows.emplace_back(std::move(cells));
    return true;
  };
  table.ForEachRow(add, kMostHtmlRows);
  const size_t omitted = table.size() + table.rows_cut - rows.size();
  return Value::Object{{"title", HtmlText(table.title)},
                       {"record", table.form == Table::Form::kRecord},
                       {"columns", std::move(columns)},
                       {"rows", std::move(rows)},
                       {"omitted", omitted},
                       {"note", HtmlText(table.note, kLongestHtmlProse)}};
}

using TableChoice = bool (*)(const Table& table);

Value HtmlSection(const char* id, const char* title, const Report& report,
                  TableChoice wanted = nullptr) {
  Value::List tables;
  for (const Table& table : report.tables) {
    if (!table.title.empty() && (wanted == nullptr || wanted(table))) {
      tables.push_back(HtmlTable(table));
    }
  }
  return Value::Object{{"id", id}, {"title", title}, {"tables", std::move(tables)}};
}

Value HtmlSections(const Dashboard& dashboard, const HtmlAccount& account) {
  const Value sheet = HtmlSection("account", "Balance sheet", account.report);
  if (account.is_all) return Value::List{sheet};
  // The overview's short lists appear in full further down, and points and pageblocks are drawn.
  const TableChoice heading = [](const Table& table) { return table.path == "."; };
  const TableChoice not_points = [](const Table& table) { return table.path != "points"; };
  const TableChoice not_letters = [](const Table& table) { return !table.is_picture; };
  const TableChoice suspects = [](const Table& table) { return table.is_of_suspects; };
  const TableChoice not_suspects = [](const Table& table) { return !table.is_of_suspects; };
  return Value::List{HtmlSection("overview", "Overview", dashboard.overview, heading),
                     HtmlSection("suspects", "Suspects", dashboard.outstanding, suspects),
                     HtmlSection("flames", "Flame graph", {}),
                     HtmlSection("timeline", "Timeline", dashboard.timeline, not_points),
                     HtmlSection("memory", "Physical memory", dashboard.pages, not_letters),
                     HtmlSection("sites", "Call sites", dashboard.callers),
                     HtmlSection("outstanding", "Outstanding", dashboard.outstanding, not_suspects),
                     HtmlSection("caches", "Caches", dashboard.caches),
                     sheet};
}

Value HtmlFrame(const Frame& frame, const Catalog& catalog) {
  const char* kind = catalog.site(frame.site).Module() ? "module" : "kernel";
  if (frame.user) kind = "user";
  if (!frame.function) kind = "nameless";
  return Value::List{HtmlText(frame.label), frame.object ? Value(HtmlText(*frame.object)) : Value(),
                     kind};
}

Value HtmlFlames(const std::vector<FlameGraph>& flames, const FrameTable& frames,
                 const Catalog& catalog) {
  std::map<FrameId, size_t> positions;
  Value::List used_frames;
  Value::List graphs;
  for (const FlameGraph& graph : flames) {
    Value::List nodes;
    for (const TreeNode& node : graph.nodes) {
      Value frame;
      if (node.folded == 0) {
        const auto [entry, added] = positions.try_emplace(node.frame, positions.size());
        if (added) used_frames.push_back(HtmlFrame(frames[node.frame], catalog));
        frame = entry->second;
      }
      nodes.emplace_back(Value::List{node.depth, frame, node.inclusive});
    }
    graphs.emplace_back(Value::Object{{"allocator", InfoOf(graph.kind).title},
                                      {"weight", GraphWeightName(graph.weight)},
                                      {"total", graph.total},
                                      {"least", graph.least_weight},
                                      {"nodes", std::move(nodes)}});
  }
  // By default the recorder takes stacks for pages alone.
  const auto first = std::find_if(flames.begin(), flames.end(),
                                  [](const FlameGraph& graph) { return graph.has_stacks; });
  return Value::Object{{"frames", std::move(used_frames)},
                       {"graphs", std::move(graphs)},
                       {"first", first == flames.end() ? 0 : first - flames.begin()},
                       {"depth", kMostFlameDepth}};
}

Value HtmlTimeline(const std::vector<TimelinePoint>& points) {
  const auto seconds = [](uint64_t time_ns) { return static_cast<double>(time_ns) / 1e9; };
  const uint64_t start_ns = points.empty() ? 0 : points.front().time.first_ns;
  Value::List times;
  Value::List losses;
  for (const TimelinePoint& point : points) {
    if (point.loss) losses.emplace_back(times.size());
    times.emplace_back(seconds(point.time.last_ns - start_ns));
  }
  Value::List series;
  for (const KindInfo& info : kKinds) {
    Value::List levels;
    bool used = false;
    for (const TimelinePoint& point : points) {
      const TimelinePoint::Level& level = point.levels[info.kind];
      levels.emplace_back(Value::List{level.outstanding, level.peak, level.allocated, level.freed});
      used |= level.peak != 0;
    }
    if (!used) continue;
    series.emplace_back(Value::Object{{"allocator", info.title}, {"points", std::move(levels)}});
  }
  return Value::Object{{"start", seconds(start_ns)},
                       {"times", std::move(times)},
                       {"losses", std::move(losses)},
                       {"series", std::move(series)}};
}

// Splits blocks, which are in order, into runs whose pfns differ only below bit `order`.
std::vector<std::span<const Pageblock>> PageblockRuns(std::span<const Pageblock> blocks,
                                                      uint32_t order) {
  std::vector<std::span<const Pageblock>> runs;
  while (!blocks.empty()) {
    size_t count = 1;
    while (count < blocks.size() &&
           blocks[count].first_pfn >> order == blocks.front().first_pfn >> order) {
      ++count;
    }
    runs.push_back(blocks.first(count));
    blocks = blocks.subspan(count);
  }
  return runs;
}

Value HtmlMapCell(std::span<const Pageblock> blocks, uint32_t order, const Catalog& catalog) {
  Pageblock sum;
  size_t pinned = 0;
  for (const Pageblock& block : blocks) {
    sum.unmovable += block.unmovable;
    sum.reclaimable += block.reclaimable;
    sum.movable += block.movable;
    sum.other += block.other;
    pinned += block.pinned ? 1 : 0;
  }
  const auto stuck = [](const Pageblock& block) {
    return std::pair(block.unmovable + block.reclaimable, block.movable + block.other);
  };
  const Pageblock& worst = *std::max_element(
      blocks.begin(), blocks.end(),
      [&](const Pageblock& a, const Pageblock& b) { return stuck(a) < stuck(b); });
  const uint64_t cell = blocks.front().first_pfn >> order;
  return Value::Object{
      {"column", cell % kMapColumns},
      {"pfn", Hex(cell << order)},
      {"pages", Value::List{sum.unmovable, sum.reclaimable, sum.movable, sum.other}},
      {"pinned", pinned},
      {"site", HtmlCell(SiteLabel(catalog.site(worst.top_site)), Unit::kPlain)}};
}

Value HtmlMap(const PageblockMap& map, const Catalog& catalog) {
  constexpr uint32_t kColumnBits = 6;
  static_assert(kMapColumns == 1 << kColumnBits);
  uint32_t cell_order = map.pageblock_order;
  while (PageblockRuns(map.blocks, cell_order + kColumnBits).size() > kMostMapRows) ++cell_order;

  const uint32_t row_order = cell_order + kColumnBits;
  Value::List rows;
  uint64_t next_row = 0;
  for (const std::span<const Pageblock> blocks : PageblockRuns(map.blocks, row_order)) {
    Value::List cells;
    for (const std::span<const Pageblock> cell : PageblockRuns(blocks, cell_order)) {
      cells.push_back(HtmlMapCell(cell, cell_order, catalog));
    }
    const uint64_t row = blocks.front().first_pfn >> row_order;
    rows.emplace_back(Value::Object{{"pfn", Hex(row << row_order)},
                                    {"after_gap", !rows.empty() && row != next_row},
                                    {"cells", std::move(cells)}});
    next_row = row + 1;
  }
  return Value::Object{{"columns", kMapColumns},
                       {"pages_per_cell", uint64_t{1} << cell_order},
                       {"blocks_per_cell", uint64_t{1} << (cell_order - map.pageblock_order)},
                       {"rows", std::move(rows)}};
}

Value HtmlNotices(const std::vector<Notice>& notices) {
  Value::List list;
  for (const Notice& notice : notices) {
    list.emplace_back(Value::Object{{"text", HtmlText(NoticeText(notice), kLongestHtmlProse)},
                                    {"warning", IsWarning(notice)}});
  }
  return list;
}

}  // namespace

Value HtmlData(const Dashboard& dashboard, const FrameTable& frames, Replay& replay) {
  const HtmlAccount account = ReadHtmlAccount(replay.capture());
  std::vector<Notice> notices = account.is_all ? replay.capture().notices() : dashboard.notices;
  for (const Notice& notice : account.report.notices) AddNotice(notices, notice);
  // The folder would tell the page's readers about the machine that made it.
  const std::string_view path = replay.capture().name();
  return Value::Object{{"title", HtmlText(path.substr(path.rfind('/') + 1))},
                       {"notices", HtmlNotices(notices)},
                       {"sections", HtmlSections(dashboard, account)},
                       {"sheets", account.sheets},
                       {"flames", HtmlFlames(dashboard.flames, frames, replay.catalog())},
                       {"timeline", HtmlTimeline(dashboard.series)},
                       {"map", HtmlMap(dashboard.map, replay.catalog())}};
}

}  // namespace kmem
