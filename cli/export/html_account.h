#pragma once

#include "kmem/analysis/names/owner_rule.h"
#include "kmem/analysis/query/report.h"
#include "kmem/reader/capture.h"

namespace kmem {

// The page's section on the balance sheet. It is empty for a capture with no snapshot.
struct HtmlAccount {
  Report report;
  Value sheets;         // What page/balance.js draws, or null.
  bool is_all = false;  // The capture was never meant to hold events.
};

HtmlAccount ReadHtmlAccount(Capture& capture, const OwnerRule& owner_rule);

}  // namespace kmem
