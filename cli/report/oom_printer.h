#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kmem/analysis/views/oom.h"
#include "kmem/cli/render/output.h"
#include "kmem/cli/render/render.h"

namespace kmem {

// Prints JSON and CSV as the incidents come, laid out as Render would, and text at the end.
class OomPrinter {
 public:
  OomPrinter(OutputFormat format, std::optional<uint64_t> limit, bool all_in_full)
      : format_(format), limit_(limit), text_(limit, all_in_full) {}

  void Add(const Incident& incident, uint64_t number, std::optional<Table> suspects = std::nullopt);
  void Finish(const std::vector<Notice>& notices);

 private:
  Value::Object RowOf(const Incident& incident);
  void Begin();

  OutputFormat format_;
  std::optional<uint64_t> limit_;
  OomText text_;
  IncidentCallers callers_;
  Output output_{stdout};
  uint64_t printed_ = 0;
};

}  // namespace kmem
