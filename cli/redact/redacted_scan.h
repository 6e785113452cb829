#pragma once

#include "kmem/cli/redact/code_map.h"
#include "kmem/cli/redact/data_map.h"
#include "kmem/cli/redact/stand_ins.h"
#include "kmem/format/scan.h"

namespace kmem {

// The same findings, at the addresses that the redacted events have.
ScanPart RedactScanPart(const ScanPart& original, CodeMap& code, DataMap& data,
                        StandIns& stand_ins);

}  // namespace kmem
