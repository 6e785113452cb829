#include "kmem/analysis/query/scan_tables.h"

#include <fmt/core.h>

#include "kmem/analysis/query/owner_sums.h"

namespace kmem {

std::optional<OwnerScan> ScanOfEntries(const Ledger& ledger, std::span<const EntryId> entries,
                                       uint64_t outstanding, const Catalog& catalog) {
  constexpr size_t kMostSources = 8;
  if (!ledger.scan) return std::nullopt;
  OwnerScan scan{ledger.scan->Sum(entries)};
  std::map<OwnerScan::Source, uint64_t> sources;
  for (const EntryId id : entries) {
    const auto found = ledger.scan->referenced_from.find(id);
    if (found == ledger.scan->referenced_from.end()) continue;
    for (const auto& [from, objects] : found->second) {
      OwnerScan::Source source{from.place, from.name, from.module,
                               OwnerPart(catalog.site(from.owner))};
      // An area reads the same whether its maker is known from the recording or from the kernel.
      if (source.place == "vmalloc" && source.owner.name == source.name) source.owner = {};
      sources[source] += objects;
    }
  }
  scan.unknown = outstanding - std::min(outstanding, scan.referenced + scan.unreferenced);
  scan.referenced_from.assign(sources.begin(), sources.end());
  SortLargestFirst(scan.referenced_from, [](const auto& source) { return source.second; });
  scan.referenced_from.resize(std::min(sources.size(), kMostSources));
  return scan;
}

Value OwnerScan::CountsCell() const {
  return Value::Object{{"freed", freed},
                       {"referenced", referenced},
                       {"unreferenced", unreferenced},
                       {"unknown", unknown}};
}

Value OwnerScan::SourcesCell() const {
  Value::List list;
  for (const auto& [source, objects] : referenced_from) {
    const auto name_in = [&source = source](std::string_view place) {
      return source.place == place && !source.name.empty() ? Value(source.name) : Value();
    };
    const bool has_owner = source.owner != KeyPart();
    list.emplace_back(Value::Object{
        {"place", source.place},
        {"symbol", name_in("symbol")},
        {"cache", name_in("slab")},
        {"function", has_owner ? Value(source.owner.name) : name_in("vmalloc")},
        {"module", has_owner || source.module.empty() ? Value(source.owner.module) : source.module},
        {"objects", objects}});
  }
  return list;
}

std::string OwnerScan::Text() const {
  std::string text;
  for (const auto& [count, word] :
       {std::pair(unreferenced, "unreferenced"), std::pair(referenced, "referenced"),
        std::pair(unknown, "unknown")}) {
    if (count != 0) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, word);
  }
  return text;
}

std::string SourceText(const OwnerScan::Source& source) {
  const std::string module = source.module.empty() ? "" : " [" + source.module + "]";
  if (source.place == "symbol") {
    return (source.name.empty() ? "a global variable" : "the symbol " + source.name) + module;
  }
  std::string text = source.place;
  if (source.place == "slab")
    text = source.name.empty() ? "a slab object" : "an object of " + source.name;
  if (source.place == "vmalloc") text = "a vmalloc area";
  if (source.place == "page_struct") text = "a struct page";
  if (source.owner != KeyPart()) return text + " from " + OwnerLabel(source.owner);
  if (source.place == "vmalloc" && !source.name.empty()) text += " from " + source.name + module;
  return text;
}

}  // namespace kmem
