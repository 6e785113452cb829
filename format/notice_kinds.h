#pragma once

#include "kmem/format/error.h"

namespace kmem {

// Loss and damage change every number of a report, so they come before it; other notices follow.
bool IsWarning(const Notice& notice);
// The capture, or the file that it was made from, is not whole.
bool IsDamage(const Notice& notice);

}  // namespace kmem
