#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "kmem/cli/redact/code_map.h"
#include "kmem/cli/redact/stand_ins.h"

namespace kmem {

// What may be shown of a snapshot's file, or nothing if it is not known to be safe. It goes by
// lines, and drops those that have another form than their file's.
std::optional<std::string> RedactSnapshotFile(std::string_view name, std::string_view text,
                                              StandIns& stand_ins, CodeMap& code);

}  // namespace kmem
