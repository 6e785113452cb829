#pragma once

#include "kmem/analysis/query/report.h"
#include "kmem/cli/render/output.h"

namespace kmem {

// One document, nested by Table::path, with a line for each row so that grep and diff work on it.
// Records with the same path make one object.
void RenderJson(const Report& report, Output& output);

// The same document on one line.
void RenderJsonLine(const Report& report, Output& output);

}  // namespace kmem
