#pragma once

#include <map>
#include <vector>

#include "kmem/analysis/query/suspects.h"
#include "kmem/analysis/views/source_lines.h"

namespace kmem {

// The rows of `suspects`, and what lies behind the first of them: stacks, source lines and a curve.
class HtmlSuspects {
 public:
  // `replay` must outlive this object.
  explicit HtmlSuspects(Replay& replay) : replay_(replay), lines_(replay.names()) {}

  // For LeaksOptions::on_suspects.
  void Study(const std::vector<Suspect>& suspects, const Ledger& ledger,
             const EntryAmounts& amounts, Levels& levels);

  // What page/suspects.js draws. `table` is that of the same analysis.
  Value Data(const Table& table) const;

 private:
  Value Stacks(const OwnerSum& sum, const Ledger& ledger, const EntryAmounts& amounts);
  size_t PositionOf(SiteId id);

  Replay& replay_;
  SourceLines lines_;
  std::map<KeyPart, Value> details_;
  std::map<SiteId, size_t> positions_;  // In `frames_`.
  Value::List frames_;
  Value steps_;
};

}  // namespace kmem
