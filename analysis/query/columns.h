#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/catalog.h"
#include "kmem/analysis/query/report.h"
#include "kmem/format/facts.h"

// The cells that several views have, so that all spell them alike.
namespace kmem {

// Only tables of estimates have it: half the width of a 95% interval for the row's main bytes.
inline const Column kErrorColumn = {"bytes_error", "Error", Unit::kBytes};

// "0x1a", or null.
Value HexCell(std::optional<uint64_t> address);

// Null where they are unknown.
Value CpuCell(uint32_t cpu);
Value PidCell(int32_t pid);

// "name+0x1a [module]", as the kernel prints a call site; empty for the unknown site.
std::optional<std::string> SiteLabel(const Site& site);

// A call site is `callsite` and `module` for programs, and one SiteLabel for people. Each of the
// two functions appends three entries.
void AddSiteColumns(std::vector<Column>& columns, std::string title = "Call site");
void AddSiteCells(std::vector<Value>& row, const Site& site);

// Null where only the name is known.
Value SiteAddressCell(const Site& site);

// The last word of a sort: an order of sites that does not depend on their ids.
bool SiteBefore(const Site& a, const Site& b);

// {address, symbol, offset, object}
Value::Object FrameObject(const Site& frame);

// The other names of a cache, as a list.
Value AliasesCell(const Catalog& catalog, const std::optional<std::string>& cache);

// "MOVABLE"; null if the event had no such field.
Value MigrateTypeCell(const Target& target, std::optional<int32_t> migratetype);

// A number of bytes that was computed from pages: null where the page size is unknown.
Value PageBytesCell(const Target& target, uint64_t bytes);
Value BytesCell(const Target& target, Kind kind, uint64_t bytes);

// A record that only JSON and CSV show.
Table RecordForPrograms(std::string path, const Value::Object& members);

// `after` less `before`, held within the type's range.
int64_t SignedChange(uint64_t before, uint64_t after);
// "+1.5 MiB", "-12 B" or "0".
std::string SizeChangeText(int64_t bytes);

}  // namespace kmem
