#include "kmem/cli/export/html_flames.h"

#include <algorithm>
#include <map>

#include "kmem/cli/export/html_text.h"

namespace kmem {
namespace {

constexpr size_t kMostFlameFunctions = 20'000;

// The frames that the graphs use, each once.
class HtmlFrameList {
 public:
  HtmlFrameList(const FrameTable& frames, const Catalog& catalog)
      : frames_(frames), catalog_(catalog) {}

  size_t PositionOf(FrameId id) {
    const auto [entry, added] = positions_.try_emplace(id, positions_.size());
    if (added) list_.push_back(Describe(frames_[id]));
    return entry->second;
  }

  Value Take() { return std::move(list_); }

 private:
  Value Describe(const Frame& frame) const {
    const char* kind = catalog_.site(frame.site).Module() ? "module" : "kernel";
    if (frame.user) kind = "user";
    if (!frame.function) kind = "nameless";
    return Value::List{HtmlName(frame.label),
                       frame.object ? Value(HtmlName(*frame.object)) : Value(), kind};
  }

  const FrameTable& frames_;
  const Catalog& catalog_;
  std::map<FrameId, size_t> positions_;
  Value::List list_;
};

Value HtmlFlameGraph(const FlameGraph& graph, HtmlFrameList& frames) {
  Value::List nodes;
  for (const TreeNode& node : graph.nodes) {
    const Value frame = node.folded == 0 ? Value(frames.PositionOf(node.frame)) : Value();
    nodes.emplace_back(Value::List{node.depth, frame, node.inclusive});
  }
  std::vector<FunctionShare> shares = graph.functions;
  std::erase_if(shares, [](const FunctionShare& share) { return share.inclusive == 0; });
  SortLargestFirst(shares, [](const FunctionShare& share) { return share.inclusive; });
  Value::List functions;
  for (size_t i = 0; i < std::min(shares.size(), kMostFlameFunctions); ++i) {
    functions.emplace_back(Value::List{frames.PositionOf(shares[i].frame), shares[i].inclusive});
  }
  const size_t omitted = shares.size() - functions.size();
  return Value::Object{{"kind", InfoOf(graph.kind).key}, {"weight", GraphWeightName(graph.weight)},
                       {"total", graph.total},           {"least", graph.least_weight},
                       {"has_stacks", graph.has_stacks}, {"nodes", std::move(nodes)},
                       {"functions_omitted", omitted},   {"functions", std::move(functions)}};
}

}  // namespace

Value HtmlFlames(const std::vector<FlameGraph>& flames, const FrameTable& frames,
                 const Catalog& catalog) {
  HtmlFrameList list(frames, catalog);
  Value::List graphs;
  for (const FlameGraph& graph : flames) graphs.push_back(HtmlFlameGraph(graph, list));
  return Value::Object{
      {"frames", list.Take()}, {"graphs", std::move(graphs)}, {"depth", kMostFlameDepth}};
}

}  // namespace kmem
