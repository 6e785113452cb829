#pragma once

#include <vector>

#include "kmem/analysis/views/usage.h"
#include "kmem/format/facts.h"

// Page allocations by order and migrate type. `callers` are the page rows of CallerUsage.
namespace kmem {

// For programs, at "page.orders": a row for each pair that occurs.
Table PageOrderRows(const UsageRows& callers, const Catalog& catalog, const Target& target);

// For people: a row for each order that occurs, and a column for each migrate type.
Table PageOrderMatrix(const UsageRows& callers, const Catalog& catalog, const Target& target);

}  // namespace kmem
