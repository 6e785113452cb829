#pragma once

#include <cstdio>
#include <optional>
#include <string>

#include "kmem/analysis/query/report.h"
#include "kmem/cli/render/output.h"

namespace kmem {

// Empty if `file` is no terminal.
std::optional<size_t> TerminalWidth(std::FILE* file);

// A value as people see it, not yet escaped. Null is "unknown".
std::string CellText(const Value& value, Unit unit);

// "Warning: ..." or "Note: ...", not yet escaped.
std::string NoticeText(const Notice& notice);

// With a `width`, prose is wrapped and the widest text columns are shortened until a table fits.
// Numbers and addresses are never shortened.
void RenderText(const Report& report, std::optional<size_t> width, Output& output);

}  // namespace kmem
