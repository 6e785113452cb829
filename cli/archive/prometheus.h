#pragma once

#include <cstddef>
#include <string>

#include "kmem/analysis/query/report.h"

namespace kmem {

// A frame of `top` in Prometheus's text format, with at most `rows` rows of each table.
std::string PrometheusText(const Report& frame, size_t rows);

}  // namespace kmem
