#pragma once

#include <cstdio>
#include <optional>

#include "kmem/analysis/query/report.h"

namespace kmem {

enum class OutputFormat { kText, kJson, kCsv };

// Text fits the terminal when `out` is one. Throws Error if the output cannot be written.
void Render(const Report& report, OutputFormat format, std::FILE* out);

}  // namespace kmem
