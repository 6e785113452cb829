#pragma once

#include "kmem/analysis/census/account.h"
#include "kmem/format/facts.h"
#include "kmem/format/sink.h"

namespace kmem {

// Sends the stacks of page_owner, kmemleak or SLUB as allocations that are never freed, so that
// the views of events can show them. Sizes and stacks are true; times, tasks and addresses are
// not known, and the notices that it adds to `facts` say so. Where only kmemleak's objects are
// sent, the recording's source is "kmemleak".
void SendStacksAsEvents(const Account& account, bool only_kmemleak, Facts facts, Sink& sink);

bool HasStacksFrom(const Account& account, OwnerSource source);

}  // namespace kmem
