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

// {address, symbol, offset, object}, and a list of them, innermost first.
Value::Object FrameObject(const Site& frame);
Value StackCell(const Catalog& catalog, StackId stack);

// "MOVABLE"; null if the event had no such field.
Value MigrateTypeCell(const Target& target, std::optional<int32_t> migratetype);

// A number of bytes that was computed from pages: null where the page size is unknown.
Value PageBytesCell(const Target& target, uint64_t bytes);

// A record that only JSON and CSV show.
Table RecordForPrograms(std::string path, const Value::Object& members);

// Keeps the first `limit` rows in every format. Without one, text shows `text_rows` and programs
// get them all.
void LimitRows(Table& table, std::optional<uint64_t> limit, std::optional<size_t> text_rows);

}  // namespace kmem
