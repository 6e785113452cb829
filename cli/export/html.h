#pragma once

#include "kmem/cli/render/output.h"
#include "kmem/reader/analysis/report.h"

namespace kmem {

// One page that needs no other file. `data` is what HtmlData gives.
void WriteHtml(const Value& data, Output& output);

}  // namespace kmem
