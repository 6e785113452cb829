#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/catalog.h"
#include "kmem/analysis/lifetimes/lifetime.h"
#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"
#include "kmem/analysis/views/group_by.h"

namespace kmem {

// The allocations of one row. Members that the grouping does not look at keep their defaults.
struct Group {
  std::optional<std::string> name;  // Of the site, function, cache, module or task.
  std::optional<std::string> module;
  std::optional<int32_t> pid;
  std::optional<uint32_t> order;  // Stands in for the cache of pages.
  StackId stack = 0;
  bool for_slab = false;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated 0 for a pointer.
  auto operator<=>(const Group&) const = default;
};

// Call it after the replay, when inferred caches are known.
Group GroupOf(const Catalog& catalog, GroupBy by, OriginId origin, StackId stack, TaskId task);

// The columns that name a group, and their cells.
void AddGroupColumns(std::vector<Column>& columns, GroupBy by, Allocator allocator);
void AddGroupCells(std::vector<Value>& row, const Catalog& catalog, GroupBy by, Allocator allocator,
                   const Group& group);

// For people: the stacks of a table's first rows, a frame to a line.
Table StacksTable(const Catalog& catalog, const std::vector<StackId>& stacks, std::string title);

const char* AllocatorKey(Allocator allocator);  // "slab" or "page"

// Null for the pages of a capture that does not know its page size.
Value BytesCell(const Target& target, Allocator allocator, uint64_t bytes);

// `after` less `before`, held within the type's range.
int64_t SignedChange(uint64_t before, uint64_t after);
// "+1.5 MiB", "-12 B" or "0".
std::string SizeChangeText(int64_t bytes);

}  // namespace kmem
