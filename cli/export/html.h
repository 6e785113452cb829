#pragma once

#include "kmem/analysis/query/report.h"
#include "kmem/cli/render/output.h"

namespace kmem {

// One page that needs no other file. `data` is what HtmlData gives.
void WriteHtml(const Value& data, Output& output);

}  // namespace kmem
