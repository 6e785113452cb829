#pragma once

#include <string>

#include "kmem/format/facts.h"
#include "kmem/format/sink.h"
#include "kmem/io/input.h"

namespace kmem {

// The kind of notice that marks an input which was cut or damaged.
inline constexpr const char* kInputDamaged = "input_damaged";

struct ImportOptions {
  // A folder with the target's tracefs `format` files, for a perf.data that has lost its own.
  std::string formats;
};

// Whether the file is a perf.data or a trace.dat, or holds ftrace text.
bool IsImportable(const InputFile& file);

// Sends all that can be read of `input` to `sink`, and returns the facts as it last gave them.
// Throws Error, naming the file, if it is of no known kind or nothing can be read. The caller
// finishes the sink.
Facts Import(const Input& input, const ImportOptions& options, Sink& sink);

}  // namespace kmem
