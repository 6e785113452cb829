#include "kmem/analysis/query/dimension.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kmem/analysis/query/origin_tests.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

template <typename T>
KeyPart NumberPart(const std::optional<T>& number) {
  if (!number) return {};
  return {.number = static_cast<int64_t>(std::min<uint64_t>(*number, INT64_MAX))};
}

constexpr auto kDimensions = std::to_array<Dimension>({
    {.name = "kind",
     .title = "Kind",
     .keys = {.name = "kind"},
     .key = [](const Subject& s) { return KeyPart{InfoOf(s.origin.kind).key}; },
     .filter = {"--kind", "KIND,...", "Allocators, such as slab", ParseKindTest}},
    {.name = "owner",
     .title = "Owner",
     .keys = {.name = "function", .module = "module"},
     .details = {.owner = true},
     .key = [](const Subject& s) { return s.naming.OfOwner(s); },
     .filter = {"--owner", "FUNCTION,...",
                "Owners: a module's function, or the first outside the helpers", ParseOwnerTest,
                "--owner leaves out allocations whose caller is unknown"}},
    {.name = "owner-module",
     .title = "Owner's module",
     .keys = {.name = "owner_module"},
     .details = {.owner = true},
     .key = [](const Subject& s) { return KeyPart{s.naming.OfOwner(s).module}; },
     .filter = {"--owner-module", "NAME,...", "Modules that hold the owner", ParseOwnerModuleTest,
                "--owner-module leaves out allocations whose caller is unknown"}},
    {.name = "site",
     .title = "Call site",
     .keys = {.name = "callsite", .module = "module"},
     .key = [](const Subject& s) { return s.naming.OfSite(s); },
     .filter = {"--callsite", "FUNCTION,...",
                "Call sites, also as a report or the kernel prints them", ParseSiteTest,
                "--callsite leaves out allocations whose caller is unknown"}},
    {.name = "function",
     .title = "Function",
     .keys = {.name = "function", .module = "module"},
     .key = [](const Subject& s) { return s.naming.OfFunction(s); }},
    {.name = "module",
     .title = "Module",
     .keys = {.name = "module"},
     .key =
         [](const Subject& s) {
           const std::string_view object = s.site().location.object;
           return object.empty() ? KeyPart() : KeyPart{std::string(object)};
         },
     .filter = {"--module", "NAME,...", "Modules that hold the call site", ParseModuleTest,
                "--module leaves out allocations whose caller is unknown"}},
    {.name = "stack",
     .title = "Call site",
     .keys = {.name = "callsite", .module = "module", .number = "stack"},
     .details = {.stack = true},
     .key = [](const Subject& s) { return s.naming.OfStack(s); }},
    {.name = "cache",
     .title = "Cache",
     .keys = {.name = "cache"},
     .details = {.cache = true},
     .key = [](const Subject& s) { return KeyPart{s.origin.cache}; },
     .filter =
         {"--cache", "NAME,...", "Slab caches, by any of their merged names", ParseCacheTest,
          "--cache leaves out the sites whose cache is unknown, as when nothing of theirs was "
          "freed; `leaks --by cache` has them as unknown"}},
    {.name = "size",
     .title = "Size",
     .keys = {.number = "object_bytes"},
     .key =
         [](const Subject& s) {
           const bool known = !InfoOf(s.origin.kind).in_page_frames || s.target.page_size;
           return known ? NumberPart(std::optional(s.origin.bytes_allocated)) : KeyPart();
         }},
    {.name = "order",
     .title = "Order",
     .keys = {.number = "order"},
     .key =
         [](const Subject& s) {
           return InfoOf(s.origin.kind).in_page_frames ? KeyPart{.number = s.origin.order}
                                                       : KeyPart();
         },
     .filter = {"--order", "LIST", "Page orders, such as 0,2-3", ParseOrderTest}},
    {.name = "gfp",
     .title = "GFP flags",
     .keys = {.name = "gfp"},
     .key = [](const Subject& s) { return KeyPart{s.origin.gfp}; },
     .filter = {"--gfp", "FLAG,...",
                "GFP flags as the kernel prints them, or __GFP_ bits; A|B needs both", ParseGfpTest,
                "--gfp leaves out allocations whose flags are unknown, or whose printed flags hold "
                "that bit only in some releases"}},
    {.name = "migratetype",
     .title = "Migrate type",
     .keys = {.name = "migratetype"},
     .key =
         [](const Subject& s) {
           const std::optional<int32_t>& type = s.origin.migratetype;
           return type ? KeyPart{MigrateTypeName(s.target, *type)} : KeyPart();
         },
     .filter = {"--migratetype", "TYPE,...", "Migrate types, by name or number",
                ParseMigrateTypeTest}},
    {.name = "task",
     .title = "Task",
     .keys = {.name = "comm", .number = "pid"},
     .details = {.task = true},
     .key = [](const Subject& s) { return s.naming.OfTask(s); }},
    {.name = "cgroup",
     .title = "Cgroup",
     .keys = {.name = "cgroup"},
     .details = {.cgroup = true},
     .key = [](const Subject& s) { return KeyPart{s.catalog.task(s.entry.task).cgroup}; }},
    {.name = "cpu",
     .title = "CPU",
     .keys = {.number = "cpu"},
     .details = {.cpu = true},
     .key =
         [](const Subject& s) {
           return s.entry.cpu != kUnknownCpu ? KeyPart{.number = s.entry.cpu} : KeyPart();
         }},
    {.name = "node",
     .title = "Node",
     .keys = {.number = "node"},
     .details = {.cpu = true},
     .key =
         [](const Subject& s) {
           return s.origin.node >= 0 ? KeyPart{.number = s.origin.node}
                                     : NumberPart(NodeOfCpu(s.target, s.entry.cpu));
         }},
});

KeyPart InModuleOf(const Site& site, std::optional<std::string> name) {
  KeyPart part{std::move(name)};
  part.module = site.Module();
  return part;
}

}  // namespace

KeyPart OwnerPart(const Site& site) {
  if (site.location.symbol.empty()) return InModuleOf(site, site.Text());
  return InModuleOf(site, std::string(WithoutCompilerSuffix(site.location.symbol)));
}

KeyPart Naming::OfOwner(const Subject& subject) {
  return OwnerPart(subject.catalog.site(subject.entry.ownership.owner));
}

KeyPart Naming::OfSite(const Subject& subject) {
  return InModuleOf(subject.site(), subject.site().Text());
}

KeyPart Naming::OfFunction(const Subject& subject) {
  return InModuleOf(subject.site(), subject.site().Function());
}

KeyPart Naming::OfTask(const Subject& subject) {
  const NamedTask& named = subject.catalog.task(subject.entry.task);
  KeyPart part{named.comm};
  // A text trace may know only the thread.
  const int32_t id = named.task.pid != kUnknownPid ? named.task.pid : named.task.tid;
  if (id != kUnknownPid) part.number = id;
  return part;
}

KeyPart Naming::OfStack(const Subject& subject) {
  KeyPart part = OfSite(subject);
  part.number = IndexOf(subject.entry.stack);
  return part;
}

std::vector<const Site*> Naming::Frames(int64_t number) const {
  std::vector<const Site*> frames;
  for (const SiteId id : catalog_.stack(static_cast<StackId>(number))) {
    frames.push_back(&catalog_.site(id));
  }
  return frames;
}

std::span<const Dimension> AllDimensions() { return kDimensions; }

const Dimension* FindDimension(std::string_view name) {
  if (EqualsIgnoringCase(name, "callsite")) name = "site";
  for (const Dimension& dimension : kDimensions) {
    if (EqualsIgnoringCase(dimension.name, name)) return &dimension;
  }
  return nullptr;
}

Dimensions ParseDimensions(std::string_view names) {
  Dimensions dimensions;
  for (const std::string_view name : Split(names, ',')) {
    const Dimension* found = FindDimension(Trim(name));
    if (found == nullptr) {
      std::string all;
      for (const Dimension& one : kDimensions) all.append(all.empty() ? "" : ", ") += one.name;
      throw UsageError(fmt::format("\"{}\" is not one of {}", name, all));
    }
    if (std::find(dimensions.begin(), dimensions.end(), found) == dimensions.end()) {
      dimensions.push_back(found);
    }
  }
  return dimensions;
}

Details DetailsOf(const Dimensions& dimensions) {
  Details details;
  for (const Dimension* dimension : dimensions) details.Add(dimension->details);
  return details;
}

void AddCondition(Filter& filter, const Dimension& dimension, std::string_view values) {
  for (const std::string_view value : Split(values, ',')) {
    if (Trim(value).empty()) throw UsageError(fmt::format("\"{}\" has an empty item", values));
    if (!filter.Asks(dimension.name)) {
      filter.conditions.push_back(
          {dimension.name, dimension.filter.unsure, {}, dimension.details.owner});
    }
    for (Condition& condition : filter.conditions) {
      if (condition.dimension != dimension.name) continue;
      condition.any_of.push_back(dimension.filter.parse(Trim(value)));
    }
  }
}

}  // namespace kmem
