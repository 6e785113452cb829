#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kmem/cli/common/options.h"
#include "kmem/format/facts.h"
#include "kmem/format/page_layout.h"
#include "kmem/format/symbol_sources.h"

namespace kmem {

// The SOURCES of import, add and every view: what a file does not say about its target.
struct SourceOptions {
  SymbolSources symbols;
  std::string page_layout;       // "SIZE,PFN,ADDRESS"
  std::string page_layout_from;  // A file of ftrace text.
  std::optional<uint64_t> page_size;
  std::string formats;  // A folder of tracefs format files, for a perf.data that lost its own.

  void Declare(Options& options);

  // What --page-layout or --page-layout-from says of `target`; empty if neither was given.
  std::optional<PageLayout> LoadPageLayout(const Target& target) const;
  // Puts --page-size into `facts`. Returns whether it was given.
  bool ApplyPageSize(Facts& facts) const;
};

}  // namespace kmem
