#include "kmem/analysis/views/mem.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "kmem/analysis/samples/mem_keys.h"
#include "kmem/analysis/views/call_tree.h"
#include "kmem/analysis/views/trust.h"

namespace kmem {
namespace {

struct MemCost {
  uint64_t samples = 0;
  uint64_t weight = 0;

  void Add(const MemSample& sample) {
    ++samples;
    weight = SaturatingSum(weight, sample.weight);
  }
};

struct MemGroup {
  MemCost cost;
  std::map<StackId, MemCost> by_stack;
};

using MemGroups = std::map<std::vector<MemCell>, MemGroup>;
using MemRow = MemGroups::value_type;

std::vector<const MemKey*> ChooseMemKeys(const Replay& replay, std::vector<std::string> names) {
  if (names.empty()) {
    names = {"local_weight", "mem",   "sym", "dso",   "symbol_daddr",
             "dso_daddr",    "snoop", "tlb", "locked"};
    if (replay.Recorded(Kind::kSlab)) {
      names.emplace_back("alloc_site");
    }
  }
  std::vector<const MemKey*> keys;
  for (const std::string& name : names) {
    const MemKey* key = &FindMemKey(name);
    if (std::find(keys.begin(), keys.end(), key) == keys.end()) keys.push_back(key);
  }
  return keys;
}

Value MemCellValue(const MemCell& cell) {
  if (const auto* text = std::get_if<std::string>(&cell)) return *text;
  if (const auto* number = std::get_if<uint64_t>(&cell)) return *number;
  if (const auto* flag = std::get_if<bool>(&cell)) return *flag;
  return {};
}

// The call chains of one row.
struct MemChains {
  bool by_weight = false;
  uint64_t total = 0;
  std::vector<TreeNode> tree;
};

class MemAnalysis : public LifetimeObserver {
 public:
  MemAnalysis(Replay& replay, const MemOptions& options)
      : replay_(replay),
        options_(options),
        keys_(ChooseMemKeys(replay, options.sort)),
        frames_(replay, options.detail) {}

  Report Run() {
    const bool objects = replay_.filter().NarrowsOrigins() ||
                         std::any_of(keys_.begin(), keys_.end(),
                                     [](const MemKey* key) { return key->needs_objects; });
    replay_.Run({this, &objects_},
                {.kinds = objects ? Kind::kSlab : KindSet::None(), .every_event = true});

    Report report{.tables = {Summary()}, .notices = Notices()};
    if (objects) NoteSampleOnly(replay_, "the slab objects that samples hit", report.notices);
    const std::vector<const MemRow*> rows = SortedRows();
    report.tables.push_back(Rows(rows));
    if (options_.call_chains) report.tables.push_back(AddChains(rows, report.tables.back()));
    return report;
  }

  void OnEvent(const Batch& batch, const Event& event) override {
    const Schema* schema = replay_.capture().schemas().Find(batch.shapes[event.shape].schema);
    if (schema == nullptr || schema->is_tracepoint) return;
    if (!options_.samples.AcceptsEvent(batch, event, replay_.catalog())) return;
    const MemSample sample = ReadSample(batch, event, *schema);
    if (!schema->IntegerFieldIndex("addr")) {
      ++without_address_;
    } else if (HasChosenType(sample.source)) {
      Count(sample, batch, event);
    } else if (!sample.source.is_load() && !sample.source.is_store()) {
      ++without_type_;
    }
  }

 private:
  bool HasChosenType(const DataSource& source) const {
    return (!options_.loads && !options_.stores) || (options_.loads && source.is_load()) ||
           (options_.stores && source.is_store());
  }

  void Count(const MemSample& sample, const Batch& batch, const Event& event) {
    MemFacts facts(sample, replay_, objects_);
    if (replay_.filter().NarrowsOrigins() && !facts.Object()) return;
    std::vector<MemCell> cells;
    cells.reserve(keys_.size());
    for (const MemKey* key : keys_) cells.push_back(key->cell(facts));
    MemGroup& group = groups_[std::move(cells)];
    group.cost.Add(sample);
    total_.Add(sample);
    if (options_.call_chains) {
      group.by_stack[SampleStack(sample, batch, event, replay_.catalog())].Add(sample);
    }
  }

  std::vector<const MemRow*> SortedRows() const {
    std::vector<const MemRow*> rows;
    rows.reserve(groups_.size());
    for (const MemRow& row : groups_) rows.push_back(&row);
    std::stable_sort(rows.begin(), rows.end(), [](const MemRow* a, const MemRow* b) {
      return std::tie(a->second.cost.weight, a->second.cost.samples) >
             std::tie(b->second.cost.weight, b->second.cost.samples);
    });
    rows.resize(
        static_cast<size_t>(std::min<uint64_t>(rows.size(), options_.limit.value_or(UINT64_MAX))));
    return rows;
  }

  size_t TextRows() const {
    if (options_.limit) return groups_.size();
    return options_.call_chains ? 10 : 30;
  }

  Table Summary() const {
    Table table{.path = ".", .title = "Data addresses"};
    table.AddField({"samples", "Samples"}, total_.samples);
    table.AddField({"total_weight", total_.weight == 0 ? "" : "Total weight"}, total_.weight);
    table.AddField({"percent_of", ""}, total_.weight == 0 ? "samples" : "weight");
    return table;
  }

  // Page faults have no weight or data source, and people are spared those empty columns.
  bool WorthShowing(size_t key) const {
    return !options_.sort.empty() ||
           std::any_of(groups_.begin(), groups_.end(), [key](const MemRow& row) {
             return row.first[key] != MemCell() && row.first[key] != MemCell(uint64_t{0});
           });
  }

  Table Rows(const std::vector<const MemRow*>& rows) const {
    const bool weighted = total_.weight != 0;
    Table table{.path = "rows",
                .title = weighted ? "By weight" : "By samples",
                .columns = {{"percent", "Share", Unit::kPercent},
                            {"samples", "Samples"},
                            {"weight", weighted ? "Weight" : ""}},
                .text_rows = TextRows()};
    for (size_t i = 0; i < keys_.size(); ++i) {
      table.columns.push_back(
          {std::string(keys_[i]->name), std::string(WorthShowing(i) ? keys_[i]->title : "")});
    }
    for (const MemRow* row : rows) {
      const MemCost& cost = row->second.cost;
      std::vector<Value> cells = {
          weighted ? Percent(cost.weight, total_.weight) : Percent(cost.samples, total_.samples),
          cost.samples, cost.weight};
      for (const MemCell& cell : row->first) cells.push_back(MemCellValue(cell));
      table.rows.push_back(std::move(cells));
    }
    return table;
  }

  MemChains Chains(const MemGroup& group) {
    MemChains chains{.by_weight = group.cost.weight != 0};
    chains.total = chains.by_weight ? group.cost.weight : group.cost.samples;
    std::vector<std::vector<FrameId>> stacks;
    stacks.reserve(group.by_stack.size());
    std::vector<CallPath> paths;
    for (const auto& [stack, cost] : group.by_stack) {
      const std::span<const SiteId> sites = replay_.catalog().stack(stack);
      constexpr SiteId kUnknown[] = {SiteId::kUnknown};
      stacks.push_back(frames_.FramesOf(sites.empty() ? std::span<const SiteId>(kUnknown) : sites));
      paths.push_back({stacks.back(), chains.by_weight ? cost.weight : cost.samples});
    }
    chains.tree =
        BuildCallTree(std::move(paths), TreeDirection::kCallers,
                      {WeightAtPercent(chains.total, options_.threshold_percent)}, frames_);
    return chains;
  }

  Value ChainsValue(const MemChains& chains) const {
    const std::vector<Column> columns = FrameColumns(frames_);
    Value::List nodes;
    for (const TreeNode& node : chains.tree) {
      std::vector<Value> cells;
      AppendFrameCells(node.folded == 0 ? &frames_[node.frame] : nullptr, frames_, cells);
      Value::Object object;
      for (size_t i = 0; i < cells.size(); ++i) object.emplace_back(columns[i].key, cells[i]);
      object.insert(object.end(), {{"depth", node.depth},
                                   {"folded_branches", node.folded},
                                   {"self", node.self},
                                   {"inclusive", node.inclusive},
                                   {"inclusive_percent", Percent(node.inclusive, chains.total)}});
      nodes.emplace_back(std::move(object));
    }
    return nodes;
  }

  std::string RowHeading(const MemRow& row, size_t number) const {
    std::string heading = fmt::format("Row {}:", number);
    for (const MemCell& cell : row.first) {
      if (const auto* text = std::get_if<std::string>(&cell)) heading += " " + *text;
    }
    return heading;
  }

  // Gives each row of `table` its callers, and returns the same for people.
  Table AddChains(const std::vector<const MemRow*>& rows, Table& table) {
    Table text{.title = "Call chains: each function is called by those below it",
               .columns = {{"", "Of row", Unit::kPercent}, {"", "By"}, {"", "Function"}},
               .is_whole = true};
    table.columns.insert(table.columns.end(), {{"callers_by", ""}, {"callers", ""}});
    for (size_t i = 0; i < rows.size(); ++i) {
      const MemChains chains = Chains(rows[i]->second);
      const char* by = chains.by_weight ? "weight" : "samples";
      table.rows[i].insert(table.rows[i].end(), {by, ChainsValue(chains)});
      if (i >= TextRows()) continue;
      text.rows.push_back({Percent(1, 1), by, RowHeading(*rows[i], i + 1)});
      CallTreeDrawing drawing;
      for (const TreeNode& node : chains.tree) {
        text.rows.push_back(
            {Percent(node.inclusive, chains.total), "", "  " + drawing.Line(node, frames_)});
        if (node.folded == 0) continue;
        text.note =
            fmt::format("Branches under {}% of their row are folded; --threshold 0 shows all.",
                        options_.threshold_percent);
      }
    }
    return text;
  }

  std::vector<Notice> Notices() const {
    std::vector<Notice> notices;
    if (without_address_ != 0) {
      notices.push_back(
          {"no_data_address",
           fmt::format("{} samples were recorded without a data address, and are left "
                       "out; give perf record -d",
                       without_address_)});
    }
    if (without_type_ != 0) {
      notices.push_back({"no_access_type",
                         fmt::format("{} samples are not known to be loads or stores, and --type "
                                     "leaves them out",
                                     without_type_)});
    }
    if (notices.empty() && total_.samples == 0) {
      notices.push_back({"no_samples",
                         "no sample with a data address was found or chosen; such samples come "
                         "from kmem-archive record --faults and from perf mem record"});
    }
    return notices;
  }

  Replay& replay_;
  const MemOptions& options_;
  std::vector<const MemKey*> keys_;
  FrameTable frames_;
  SlabObjectIndex objects_;
  MemGroups groups_;
  MemCost total_;
  uint64_t without_address_ = 0;
  uint64_t without_type_ = 0;
};

}  // namespace

Filter MemObjectFilter(Filter filter) {
  filter.time.first_ns = 0;
  filter.pids.clear();
  filter.comms.clear();
  filter.cgroups.clear();
  filter.cpus.clear();
  return filter;
}

Report MakeMemReport(Replay& replay, const MemOptions& options) {
  return MemAnalysis(replay, options).Run();
}

}  // namespace kmem
