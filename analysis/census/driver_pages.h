#pragma once

#include "kmem/analysis/census/account.h"
#include "kmem/format/facts.h"

namespace kmem {

// Adds the line of pages that are allocated and in no other line, if the snapshot has a census of
// page flags. The sheet must have all its other lines.
void AddDriverPages(const Snapshot& snapshot, Account& account);

}  // namespace kmem
