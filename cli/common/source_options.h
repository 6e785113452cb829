#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kmem/cli/common/options.h"
#include "kmem/format/symbol_sources.h"

namespace kmem {

// The SOURCES of import, add and every view: what a file does not say about its target.
struct SourceOptions {
  SymbolSources symbols;
  std::string page_layout;       // "SIZE,PFN,ADDRESS"
  std::string page_layout_from;  // A file of ftrace text.
  std::optional<uint64_t> page_size;

  void Declare(Options& options);
};

}  // namespace kmem
