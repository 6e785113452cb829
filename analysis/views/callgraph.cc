#include "kmem/analysis/views/callgraph.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/query/columns.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kFunctionsInText = 20;

// The tables of one kind. Their streams keep it alive.
class CallgraphTables : public std::enable_shared_from_this<CallgraphTables> {
 public:
  CallgraphTables(AllocationProfile profile, std::shared_ptr<const FrameTable> frames,
                  const Catalog& catalog, const CallgraphOptions& options)
      : profile_(std::move(profile)),
        held_frames_(std::move(frames)),
        options_(options),
        name_(InfoOf(profile_.kind).key),
        unit_(options.weight == GraphWeight::kHits ? Unit::kPlain : Unit::kBytes),
        total_(WeightOf(profile_.total, options.weight)),
        paths_(profile_.Paths(options.weight)) {
    if (!options.functions.empty()) ChoosePaths(catalog);
    for (const CallPath& path : paths_) chosen_weight_ = SaturatingSum(chosen_weight_, path.weight);
  }

  Table Summary() const {
    Table table{.path = name_ + ".summary",
                .title = fmt::format("Call graph of {} allocations", name_)};
    table.AddField({"weight", "Weighted by"}, GraphWeightName(options_.weight));
    table.AddField({"total", "Total", unit_}, total_);
    table.AddField({"without_stack", "Without a stack", unit_},
                   WeightOf(profile_.without_stack, options_.weight));
    table.AddField({"chosen", options_.functions.empty() ? "" : "Through --function", unit_},
                   chosen_weight_);
    table.AddField({"threshold_percent", ""}, options_.threshold_percent);
    return table;
  }

  Table Functions() const {
    Table table{.path = name_ + ".functions", .title = "Functions"};
    table.columns = FrameColumns(frames_);
    table.columns.insert(table.columns.end(), {{"self", "Self", unit_},
                                               {"self_percent", "Share", Unit::kPercent},
                                               {"inclusive", "Inclusive", unit_},
                                               {"inclusive_percent", "Share", Unit::kPercent},
                                               {"", "Function"}});
    for (const FunctionShare& share : FunctionShares(paths_, frames_)) {
      std::vector<Value>& row = table.rows.emplace_back();
      AppendFrameCells(&frames_[share.frame], frames_, row);
      row.insert(row.end(), {share.self, Percent(share.self, total_), share.inclusive,
                             Percent(share.inclusive, total_), frames_[share.frame].label});
    }
    table.text_rows = kFunctionsInText;
    if (options_.limit) table.Limit(*options_.limit);
    return table;
  }

  Table Tree(TreeDirection direction) const {
    const bool callees = direction == TreeDirection::kCallees;
    const TreeLimits limits{WeightAtPercent(chosen_weight_, options_.threshold_percent),
                            options_.depth.value_or(UINT64_MAX)};
    size_t nodes = 0;
    bool folded = false;
    WalkCallTree(TreePaths(direction), direction, limits, frames_, [&](const TreeNode& node) {
      ++nodes;
      folded = folded || node.folded != 0;
      return true;
    });

    Table table{.path = name_ + (callees ? ".callees" : ".callers"),
                .title = callees ? "Callees: each function calls those below it"
                                 : "Callers: each function is called by those below it",
                .note = folded ? FoldingNote() : ""};
    table.columns = FrameColumns(frames_);
    table.columns.insert(table.columns.end(), {{"depth", ""},
                                               {"folded_branches", ""},
                                               {"self", ""},
                                               {"inclusive", "Inclusive", unit_},
                                               {"inclusive_percent", "Share", Unit::kPercent},
                                               {"", "Function"}});
    const auto visit_rows = [self = shared_from_this(), direction,
                             limits](const RowVisitor& visit) {
      const FrameTable& frames = self->frames_;
      CallTreeDrawing drawing;
      TableRow row;
      WalkCallTree(
          self->TreePaths(direction), direction, limits, frames, [&](const TreeNode& node) {
            row.clear();
            AppendFrameCells(node.folded == 0 ? &frames[node.frame] : nullptr, frames, row);
            row.insert(row.end(),
                       {node.depth, node.folded, node.self, node.inclusive,
                        Percent(node.inclusive, self->total_), drawing.Line(node, frames)});
            return visit(row);
          });
    };
    table.stream = {nodes, visit_rows};
    return table;
  }

  bool found_function() const { return options_.functions.empty() || !paths_.empty(); }

 private:
  void ChoosePaths(const Catalog& catalog) {
    for (FrameId id = 0; id < frames_.size(); ++id) {
      const std::string name = frames_[id].function.value_or("");
      const std::string bare = frames_.detail() == FrameDetail::kOffset
                                   ? catalog.site(frames_[id].site).Function().value_or("")
                                   : name;
      chosen_frames_.push_back(std::any_of(
          options_.functions.begin(), options_.functions.end(), [&](const std::string& pattern) {
            return GlobMatch(pattern, name) || GlobMatch(pattern, bare);
          }));
    }
    std::erase_if(paths_, [this](const CallPath& path) {
      return std::none_of(path.frames.begin(), path.frames.end(),
                          [this](FrameId id) { return chosen_frames_[id]; });
    });
  }

  // Where a chosen function recurs, the tree starts at the call that leaves the most to show.
  std::vector<CallPath> TreePaths(TreeDirection direction) const {
    std::vector<CallPath> paths = paths_;
    if (options_.functions.empty()) return paths;
    for (CallPath& path : paths) {
      std::span<const FrameId>& frames = path.frames;
      if (direction == TreeDirection::kCallees) {
        while (!chosen_frames_[frames.back()]) frames = frames.first(frames.size() - 1);
      } else {
        while (!chosen_frames_[frames.front()]) frames = frames.subspan(1);
      }
    }
    return paths;
  }

  std::string FoldingNote() const {
    std::string note;
    if (options_.threshold_percent > 0) {
      note = fmt::format("Branches under {}% of this tree are folded; --threshold 0 shows all.",
                         options_.threshold_percent);
    }
    if (options_.depth) {
      note += fmt::format("{}Branches below --depth {} are folded.", note.empty() ? "" : " ",
                          *options_.depth);
    }
    return note;
  }

  AllocationProfile profile_;
  std::shared_ptr<const FrameTable> held_frames_;
  const FrameTable& frames_ = *held_frames_;
  CallgraphOptions options_;
  std::string name_;
  Unit unit_;
  uint64_t total_;
  std::vector<CallPath> paths_;
  uint64_t chosen_weight_ = 0;
  std::vector<bool> chosen_frames_;
};

}  // namespace

Report MakeCallgraphReport(Replay& replay, const CallgraphOptions& options) {
  Report report;
  const auto frames = std::make_shared<FrameTable>(replay, options.detail);
  bool found_function = false;
  for (AllocationProfile& profile : MakeAllocationProfiles(replay, options.kinds, options.weight,
                                                           options.full_stacks, *frames)) {
    for (const Notice& notice : profile.Notices(replay, options.weight)) {
      report.notices.push_back(notice);
    }
    const auto tables = std::make_shared<const CallgraphTables>(std::move(profile), frames,
                                                                replay.catalog(), options);
    report.tables.push_back(tables->Summary());
    report.tables.push_back(tables->Functions());
    if (options.callees) report.tables.push_back(tables->Tree(TreeDirection::kCallees));
    if (options.callers) report.tables.push_back(tables->Tree(TreeDirection::kCallers));
    found_function |= tables->found_function();
  }
  if (!found_function) {
    report.notices.push_back({"no_match", "no stack holds a function that matches --function"});
  }
  return report;
}

}  // namespace kmem
