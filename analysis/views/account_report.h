#pragma once

#include <cstddef>
#include <string_view>

#include "kmem/analysis/census/account_history.h"
#include "kmem/analysis/query/report.h"
#include "kmem/reader/capture.h"

namespace kmem {

struct AccountOptions {
  OwnerRule owner_rule = OwnerRule();
  size_t text_rows = 10;
};

// Where the memory was at the capture's last snapshot. Throws Error if it has none.
Report MakeAccountReport(Capture& capture, const AccountOptions& options);
Report MakeAccountReport(const AccountHistory& history, size_t text_rows);

// For a user who gave a filter or a metric where there are no events to apply it to.
Notice UnusedFiltersNotice();

// A function, a module or a cgroup; null where the input does not name it.
Value AccountNameCell(std::string_view name);

}  // namespace kmem
