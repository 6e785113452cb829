#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/names/names.h"
#include "kmem/analysis/query/report.h"
#include "kmem/symbolizer/source_frame.h"

namespace kmem {

// What --lines shows. Binaries are opened when first needed, answers are remembered, and what has
// no line is counted in Names::notices.
//
// Views give it as two columns: {"", "Source"} with Text, and {"source", ""} with Json.
class SourceLines {
 public:
  // `names` must outlive this object.
  explicit SourceLines(Names& names);
  ~SourceLines();

  // Innermost first: inlined functions, then the one that holds the address. Empty if unknown.
  // A call site or a return address gets the line of its call.
  const std::vector<SourceFrame>& Frames(const Location& location);

  // "linux/slab.h:553 < fs/pipe.c:790", innermost first.
  std::optional<std::string> Text(const Location& location);
  // [{function, file, line}], or null.
  Value Json(const Location& location);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
