#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/error.h"
#include "kmem/format/kernel_symbols.h"
#include "kmem/format/page_layout.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

// For --page-layout-way. kAuto tries the others in turn, and kNone tries nothing.
enum class PageLayoutWay { kAuto, kTraceText, kKprobe, kKcore, kNone };

// "auto", "trace_text", "kprobe", "kcore" or "none". Throws UsageError for anything else.
PageLayoutWay ParsePageLayoutWay(std::string_view name);
std::string_view PageLayoutWayName(PageLayoutWay way);

struct PageLayoutFinding {
  struct Failure {
    PageLayoutWay way = PageLayoutWay::kAuto;
    std::string reason;  // "cause; remedy"
  };

  std::optional<PageLayout> layout;
  std::vector<Failure> failures;  // Of the ways that were tried.
  // For Recording::notices, when the layout is unknown or leaves out a part of the RAM.
  std::optional<Notice> notice;

  const PageLayout* whole_layout() const { return layout && !notice ? &*layout : nullptr; }
};

// Learns where the running kernel keeps each `struct page`. It allocates and frees some pages to
// do so: call it before the recording starts. It throws nothing; `symbols` may be empty.
// Without `kprobes`, kAuto passes over that way.
PageLayoutFinding ProbePageLayout(const Tracefs& tracefs, const KernelSymbols& symbols,
                                  PageLayoutWay way = PageLayoutWay::kAuto, bool kprobes = true);

}  // namespace kmem
