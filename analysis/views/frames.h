#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/views/source_lines.h"

namespace kmem {

using FrameId = uint32_t;

// Which places in code a call graph tells apart.
enum class FrameDetail {
  kFunction,
  kOffset,  // Each call in a function.
  kLine,    // Each source line, with a frame for each inlined function.
};

// A vertex of a call graph.
struct Frame {
  // With its offset under kOffset. The address where there is no name; empty if neither is known.
  std::optional<std::string> function;
  std::optional<std::string> object;
  std::optional<std::string> source;  // "file:line", under kLine.
  bool user = false;
  SiteId site{};  // The first that gave this frame.

  // For people: "function", "function [module]", "function file:line" or "[unknown]".
  std::string label;
};

// Merges the sites of a catalog into frames.
class FrameTable {
 public:
  // `replay` must outlive the table.
  FrameTable(Replay& replay, FrameDetail detail);

  // Both lists are innermost first.
  std::vector<FrameId> FramesOf(std::span<const SiteId> sites);

  const Frame& operator[](FrameId id) const { return frames_[id]; }
  size_t size() const { return frames_.size(); }
  FrameDetail detail() const { return detail_; }
  // A total order, to settle ties.
  bool Before(FrameId a, FrameId b) const;

 private:
  using Key = std::tuple<std::string, std::string, std::string, bool, uint64_t>;

  std::vector<FrameId> Expand(SiteId id);
  FrameId Intern(SiteId id, std::optional<std::string> function, std::optional<std::string> source);

  const Catalog& catalog_;
  FrameDetail detail_;
  std::unique_ptr<SourceLines> lines_;
  std::vector<Frame> frames_;
  std::map<Key, FrameId> ids_;
  ById<SiteId, std::vector<FrameId>> by_site_;
};

}  // namespace kmem
