#include "kmem/analysis/views/call_tree.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace kmem {
namespace {

// Sorted, the paths through any node lie side by side. So the tree is never stored, and what is
// folded away is never visited.
class CallTreeBuilder {
 public:
  CallTreeBuilder(std::vector<CallPath> paths, TreeDirection direction, const TreeLimits& limits,
                  const FrameTable& frames)
      : paths_(std::move(paths)), direction_(direction), limits_(limits), frames_(frames) {
    std::erase_if(paths_, [](const CallPath& path) { return path.weight == 0; });
    const auto before = [direction](const CallPath& a, const CallPath& b) {
      return direction == TreeDirection::kCallees
                 ? OutermostOrder(a.frames, b.frames)
                 : std::lexicographical_compare(a.frames.begin(), a.frames.end(), b.frames.begin(),
                                                b.frames.end());
    };
    if (!std::is_sorted(paths_.begin(), paths_.end(), before)) {
      std::sort(paths_.begin(), paths_.end(), before);
    }
    weight_before_.push_back(0);
    for (const CallPath& path : paths_) {
      weight_before_.push_back(SaturatingSum(weight_before_.back(), path.weight));
    }
  }

  void Walk(const std::function<bool(const TreeNode&)>& visit) {
    PushChildren(0, paths_.size(), 0);
    while (!pending_.empty()) {
      Branch branch = pending_.back();
      pending_.pop_back();
      if (branch.node.folded == 0) {
        const uint32_t depth = branch.node.depth + 1;
        const size_t deeper = EndOfRun(branch.first, branch.end, [depth](const CallPath& path) {
          return path.frames.size() == depth;
        });
        branch.node.self = Weight(branch.first, deeper);
        PushChildren(deeper, branch.end, depth);
      }
      if (!visit(branch.node)) return;
    }
  }

 private:
  struct Branch {
    TreeNode node;
    size_t first = 0;  // Its paths.
    size_t end = 0;
  };

  FrameId FrameAt(const CallPath& path, uint32_t depth) const {
    return path
        .frames[direction_ == TreeDirection::kCallers ? depth : path.frames.size() - 1 - depth];
  }

  uint64_t Weight(size_t first, size_t end) const {
    return weight_before_[end] - weight_before_[first];
  }

  template <typename Predicate>
  size_t EndOfRun(size_t first, size_t end, Predicate in_run) const {
    const CallPath* paths = paths_.data();
    return static_cast<size_t>(std::partition_point(paths + first, paths + end, in_run) - paths);
  }

  // Leaves the heaviest child on top of `pending_`, and the folded ones at the bottom.
  void PushChildren(size_t first, size_t end, uint32_t depth) {
    std::vector<Branch> children;
    TreeNode folded{.depth = depth};
    while (first < end) {
      const FrameId frame = FrameAt(paths_[first], depth);
      const size_t next =
          EndOfRun(first, end, [&](const CallPath& path) { return FrameAt(path, depth) == frame; });
      const uint64_t weight = Weight(first, next);
      if (weight >= limits_.least_weight && depth < limits_.depth) {
        children.push_back({{.depth = depth, .frame = frame, .inclusive = weight}, first, next});
      } else {
        ++folded.folded;
        folded.inclusive += weight;
        folded.self += weight;
      }
      first = next;
    }
    std::sort(children.begin(), children.end(), [this](const Branch& a, const Branch& b) {
      if (a.node.inclusive != b.node.inclusive) return a.node.inclusive > b.node.inclusive;
      return frames_.Before(a.node.frame, b.node.frame);
    });
    if (folded.folded != 0) children.push_back({folded});
    for (size_t i = children.size(); i-- > 0;) {
      children[i].node.last_child = i + 1 == children.size();
      children[i].node.only_child = children.size() == 1;
      pending_.push_back(children[i]);
    }
  }

  std::vector<CallPath> paths_;
  TreeDirection direction_;
  TreeLimits limits_;
  const FrameTable& frames_;
  std::vector<uint64_t> weight_before_;  // By path, with the total at the end.
  std::vector<Branch> pending_;
};

std::string TreeNodeLabel(const TreeNode& node, const FrameTable& frames) {
  if (node.folded == 0) return frames[node.frame].label;
  return fmt::format("({} {} folded)", node.folded, node.folded == 1 ? "branch" : "branches");
}

}  // namespace

std::vector<FunctionShare> FunctionShares(std::span<const CallPath> paths,
                                          const FrameTable& frames) {
  std::vector<FunctionShare> shares(frames.size());
  std::vector<const CallPath*> counted_for(frames.size());
  for (const CallPath& path : paths) {
    uint64_t& self = shares[path.frames.front()].self;
    self = SaturatingSum(self, path.weight);
    for (const FrameId frame : path.frames) {
      if (std::exchange(counted_for[frame], &path) == &path) continue;
      shares[frame].frame = frame;
      shares[frame].inclusive = SaturatingSum(shares[frame].inclusive, path.weight);
    }
  }
  std::erase_if(shares, [](const FunctionShare& share) { return share.inclusive == 0; });
  std::sort(shares.begin(), shares.end(), [&](const FunctionShare& a, const FunctionShare& b) {
    if (a.self != b.self) return a.self > b.self;
    if (a.inclusive != b.inclusive) return a.inclusive > b.inclusive;
    return frames.Before(a.frame, b.frame);
  });
  return shares;
}

void WalkCallTree(std::vector<CallPath> paths, TreeDirection direction, const TreeLimits& limits,
                  const FrameTable& frames, const std::function<bool(const TreeNode&)>& visit) {
  CallTreeBuilder(std::move(paths), direction, limits, frames).Walk(visit);
}

std::vector<TreeNode> BuildCallTree(std::vector<CallPath> paths, TreeDirection direction,
                                    const TreeLimits& limits, const FrameTable& frames) {
  std::vector<TreeNode> tree;
  WalkCallTree(std::move(paths), direction, limits, frames, [&tree](const TreeNode& node) {
    tree.push_back(node);
    return true;
  });
  return tree;
}

bool OutermostOrder(std::span<const FrameId> a, std::span<const FrameId> b) {
  return std::lexicographical_compare(a.rbegin(), a.rend(), b.rbegin(), b.rend());
}

uint64_t WeightAtPercent(uint64_t total, double percent) {
  const double least = std::ceil(static_cast<double>(total) * percent / 100);
  return least >= static_cast<double>(total) ? total : static_cast<uint64_t>(least);
}

std::string CallTreeDrawing::Line(const TreeNode& node, const FrameTable& frames) {
  constexpr size_t kWidestMargin = 96;
  margin_.resize(margin_by_depth_[node.depth]);
  const bool forks = node.depth > 0 && !node.only_child;
  const char* fork = node.last_child ? "`- " : "|- ";
  std::string line = margin_ + (forks ? fork : "") + TreeNodeLabel(node, frames);
  if (node.depth == 0) {
    margin_ += "  ";
  } else if (forks && margin_.size() < kWidestMargin) {
    margin_ += node.last_child ? "   " : "|  ";
  }
  margin_by_depth_.resize(node.depth + 1);
  margin_by_depth_.push_back(margin_.size());
  return line;
}

std::vector<Column> FrameColumns(const FrameTable& frames) {
  std::vector<Column> columns = {{"function", ""}, {"object", ""}, {"user", ""}};
  if (frames.detail() == FrameDetail::kLine) columns.push_back({"source_line", ""});
  return columns;
}

void AppendFrameCells(const Frame* frame, const FrameTable& frames, std::vector<Value>& row) {
  const bool known = frame != nullptr && frame->function;
  row.push_back(known ? Value(frame->function) : Value());
  row.push_back(known ? Value(frame->object) : Value());
  row.push_back(known ? Value(frame->user) : Value());
  if (frames.detail() == FrameDetail::kLine) row.push_back(known ? Value(frame->source) : Value());
}

}  // namespace kmem
