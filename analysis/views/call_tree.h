#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "kmem/analysis/query/report.h"
#include "kmem/analysis/views/frames.h"

namespace kmem {

// The events that had one stack.
struct CallPath {
  std::span<const FrameId> frames;  // Innermost first, and never empty.
  uint64_t weight = 0;
};

struct FunctionShare {
  FrameId frame = 0;
  uint64_t self = 0;       // Of the paths that end here.
  uint64_t inclusive = 0;  // Of the paths that hold it, each counted once.
};

// By self and then inclusive weight, the largest first.
std::vector<FunctionShare> FunctionShares(std::span<const CallPath> paths,
                                          const FrameTable& frames);

enum class TreeDirection {
  kCallees,  // The roots are the outermost frames.
  kCallers,  // The roots are the innermost frames.
};

struct TreeLimits {
  uint64_t least_weight = 0;
  uint64_t depth = UINT64_MAX;  // How many levels to keep.
};

// A function as reached by one chain of calls, or all the branches that were folded at one place.
struct TreeNode {
  uint32_t depth = 0;  // 0 for a root.
  FrameId frame = 0;   // Unless `folded`.
  uint64_t inclusive = 0;
  uint64_t self = 0;    // What its children do not account for.
  uint64_t folded = 0;  // How many branches it stands for; 0 for a function.
  bool last_child = true;
  bool only_child = true;
};

// The tree in pre-order, with heavier children first. Paths of no weight are left out. It is
// quickest for paths that are in OutermostOrder and become a tree of callees.
// `visit` returns false to stop. No more of the tree is held than one branch.
void WalkCallTree(std::vector<CallPath> paths, TreeDirection direction, const TreeLimits& limits,
                  const FrameTable& frames, const std::function<bool(const TreeNode&)>& visit);
std::vector<TreeNode> BuildCallTree(std::vector<CallPath> paths, TreeDirection direction,
                                    const TreeLimits& limits, const FrameTable& frames);
bool OutermostOrder(std::span<const FrameId> a, std::span<const FrameId> b);

// The least weight that is at least `percent` of `total`.
uint64_t WeightAtPercent(uint64_t total, double percent);

// A line for each node, for people. Only a fork indents, so that deep stacks stay narrow.
class CallTreeDrawing {
 public:
  // Give it the nodes in their order.
  std::string Line(const TreeNode& node, const FrameTable& frames);

 private:
  std::string margin_;
  std::vector<size_t> margin_by_depth_ = {0};
};

// A frame for programs: function, object, user and, under FrameDetail::kLine, source_line.
std::vector<Column> FrameColumns(const FrameTable& frames);
// Appends a cell for each of those columns. All are null where `frame` is.
void AppendFrameCells(const Frame* frame, const FrameTable& frames, std::vector<Value>& row);

}  // namespace kmem
