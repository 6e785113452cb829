#include "kmem/analysis/views/grouping.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/query/columns.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

std::string GroupLabel(GroupBy by, const Group& group) {
  std::string label = group.name.value_or("unknown");
  if (group.order) label = fmt::format("order {}", *group.order);
  if (group.module) label += fmt::format(" [{}]", *group.module);
  if (by == GroupBy::kTask && group.pid) label += fmt::format(" ({})", *group.pid);
  if (group.for_slab) label += " (for slab)";
  return label;
}

const char* GroupTitle(GroupBy by, Allocator allocator) {
  switch (by) {
    case GroupBy::kFunction:
      return "Function";
    case GroupBy::kCache:
      return allocator == Allocator::kSlab ? "Cache" : "Order";
    case GroupBy::kModule:
      return "Module";
    case GroupBy::kTask:
      return "Task";
    default:
      return "Call site";
  }
}

std::vector<std::pair<const char*, Value>> GroupFields(GroupBy by, Allocator allocator,
                                                       const Group& group) {
  switch (by) {
    case GroupBy::kFunction:
      return {{"function", group.name}, {"module", group.module}};
    case GroupBy::kCache:
      if (allocator == Allocator::kPage) return {{"order", group.order}};
      return {{"cache", group.name}};
    case GroupBy::kModule:
      return {{"module", group.name}};
    case GroupBy::kTask:
      return {{"comm", group.name}, {"pid", group.pid}};
    default:
      return {{"callsite", group.name}, {"module", group.module}};
  }
}

}  // namespace

Group GroupOf(const Catalog& catalog, GroupBy by, OriginId origin_id, StackId stack, TaskId task) {
  const Origin& origin = catalog.origin(origin_id);
  const Site& site = catalog.site(origin.site);
  Group group{.for_slab = origin.for_slab};
  switch (by) {
    case GroupBy::kStack:
      group.stack = stack;
      [[fallthrough]];
    case GroupBy::kSite:
      group.name = site.Text();
      group.module = site.Module();
      break;
    case GroupBy::kFunction:
      group.name = site.Function();
      group.module = site.Module();
      break;
    case GroupBy::kCache:
      group.name = origin.cache;
      if (origin.allocator() == Allocator::kPage) group.order = origin.order;
      break;
    case GroupBy::kModule:
      if (!site.location.object.empty()) group.name = site.location.object;
      break;
    case GroupBy::kTask: {
      const NamedTask& named = catalog.task(task);
      group.name = named.comm;
      // A text trace may know only the thread.
      const int32_t id = named.task.pid != kUnknownPid ? named.task.pid : named.task.tid;
      if (id != kUnknownPid) group.pid = id;
      break;
    }
  }
  return group;
}

void AddGroupColumns(std::vector<Column>& columns, GroupBy by, Allocator allocator) {
  for (const auto& field : GroupFields(by, allocator, {})) columns.push_back({field.first, ""});
  if (by == GroupBy::kStack) columns.push_back({"stack", ""});
  if (allocator == Allocator::kPage) columns.push_back({"for_slab", ""});
  columns.push_back({"", GroupTitle(by, allocator)});
}

void AddGroupCells(std::vector<Value>& row, const Catalog& catalog, GroupBy by, Allocator allocator,
                   const Group& group) {
  for (auto& field : GroupFields(by, allocator, group)) row.push_back(std::move(field.second));
  if (by == GroupBy::kStack) row.push_back(StackCell(catalog, group.stack));
  if (allocator == Allocator::kPage) row.emplace_back(group.for_slab);
  row.emplace_back(GroupLabel(by, group));
}

Table StacksTable(const Catalog& catalog, const std::vector<StackId>& stacks, std::string title) {
  Table table{.title = std::move(title), .columns = {{"", "Row"}, {"", "Frames, innermost first"}}};
  for (size_t i = 0; i < stacks.size(); ++i) {
    std::string number = fmt::format("#{}", i + 1);
    if (catalog.stack(stacks[i]).empty()) table.rows.push_back({number, "no stack was recorded"});
    for (const SiteId frame : catalog.stack(stacks[i])) {
      table.rows.push_back({std::exchange(number, ""), SiteLabel(catalog.site(frame))});
    }
  }
  return table;
}

const char* AllocatorKey(Allocator allocator) {
  return allocator == Allocator::kSlab ? "slab" : "page";
}

Value BytesCell(const Target& target, Allocator allocator, uint64_t bytes) {
  return allocator == Allocator::kPage ? PageBytesCell(target, bytes) : Value(bytes);
}

int64_t SignedChange(uint64_t before, uint64_t after) {
  const auto held = [](uint64_t n) {
    return static_cast<int64_t>(std::min<uint64_t>(n, INT64_MAX));
  };
  return after >= before ? held(after - before) : -held(before - after);
}

std::string SizeChangeText(int64_t bytes) {
  if (bytes == 0) return "0";
  const auto magnitude = static_cast<uint64_t>(bytes);
  return bytes > 0 ? "+" + FormatSize(magnitude) : "-" + FormatSize(0 - magnitude);
}

}  // namespace kmem
