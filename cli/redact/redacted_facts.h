#pragma once

#include "kmem/cli/redact/keep.h"
#include "kmem/cli/redact/stand_ins.h"
#include "kmem/format/facts.h"

namespace kmem {

// Copies the facts that are known to be safe, one by one, so that a fact which is added to the
// format stays out until it is named here. It gives no notices.
Facts RedactFacts(const Facts& original, const Keep& keep, StandIns& stand_ins, Tally& tally);

}  // namespace kmem
