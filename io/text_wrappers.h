#pragma once

#include <cstdint>

#include "kmem/io/input.h"

// Each gives a temporary copy of the text that a part of `file` encodes.
namespace kmem {

// The zlib stream that starts at `offset`.
Input FromZlib(const InputFile& file, uint64_t offset);

// The JSON string whose first character is at `offset`. Escapes beyond ASCII stay as they are.
Input FromJsonString(const InputFile& file, uint64_t offset);

// A mail's body. A "=" that starts no escape stays, as in the mail's headers.
Input FromQuotedPrintable(const InputFile& file);

}  // namespace kmem
