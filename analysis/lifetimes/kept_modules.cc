#include "kmem/analysis/lifetimes/kept_modules.h"

#include <algorithm>
#include <map>
#include <set>

namespace kmem {
namespace {

bool ModuleHolds(const ModuleLoad& module, uint64_t address) {
  return address - module.address < module.size;
}

}  // namespace

void KeptModules::AddSymbols(const SymbolListing& listing) {
  std::map<std::string_view, Listing> modules;
  for (size_t i = 0; i < listing.symbols.size(); ++i) {
    const KernelSymbol symbol = listing.symbols[i];
    if (symbol.module.empty() || (symbol.type != 't' && symbol.type != 'T')) continue;
    AppendSymbolLine(modules[symbol.module].text, symbol);
  }
  for (auto& [name, one] : modules) {
    one.module = name;
    one.time_ns = listing.time_ns;
    std::erase_if(listings_, [&text = one.text](const Listing& old) { return old.text == text; });
    listings_.push_back(std::move(one));
  }
}

// Its listing was read while it was loaded, and came before this record.
void KeptModules::Unload(Load& load, uint64_t time_ns) {
  load.until_ns = time_ns;
  for (const Listing& listing : listings_) {
    if (listing.module != load.module.name) continue;
    const KernelSymbols symbols = KernelSymbols::Parse(listing.text);
    const std::optional<size_t> last =
        symbols.IndexAtOrBefore(load.module.address + load.module.size - 1);
    if (last && ModuleHolds(load.module, symbols[*last].address) &&
        (load.symbols.empty() || listing.time_ns <= time_ns)) {
      load.symbols = listing.text;
    }
  }
}

void KeptModules::AddRecord(const HistoryRecord& record) {
  const auto* added = std::get_if<ModuleLoad>(&record.what);
  const auto* removed = std::get_if<ModuleUnload>(&record.what);
  if (added == nullptr && removed == nullptr) return;
  for (Load& load : loads_) {
    if (load.until_ns != UINT64_MAX) continue;
    if (added != nullptr && load.module == *added) return;  // A checkpoint restates it.
    const bool overlaps = added != nullptr && (ModuleHolds(load.module, added->address) ||
                                               ModuleHolds(*added, load.module.address));
    if (overlaps || load.module.name == (added != nullptr ? added->name : removed->name)) {
      Unload(load, record.time_ns);
    }
  }
  if (added != nullptr) loads_.push_back({{*added, record.time_ns}});
}

void KeptModules::KeepFor(std::span<const KeptAllocation> allocations, const KeptEvents& kept) {
  constexpr uint64_t kListingLingersNs = 10'000'000'000;
  const auto is_unused = [&](const Load& load) {
    if (load.until_ns == UINT64_MAX) return false;
    const auto in_module = [&](uint64_t word) { return ModuleHolds(load.module, word); };
    auto at = std::partition_point(allocations.begin(), allocations.end(),
                                   [&](const auto& one) { return one.time_ns < load.from_ns; });
    for (; at != allocations.end() && at->time_ns < load.until_ns; ++at) {
      const KeptEvents::Source& source = kept.source(at->mark);
      if (std::any_of(source.stack.begin(), source.stack.end(), in_module) ||
          std::any_of(source.values.begin(), source.values.end(), in_module)) {
        return false;
      }
    }
    return true;
  };
  std::erase_if(loads_, is_unused);

  std::map<std::string, uint64_t> latest_ns;
  for (const Listing& listing : listings_) latest_ns[listing.module] = listing.time_ns;
  std::erase_if(listings_, [&](const Listing& listing) {
    return listing.time_ns + kListingLingersNs < latest_ns[listing.module];
  });
}

std::vector<HistoryRecord> KeptModules::Records() const {
  std::vector<HistoryRecord> records;
  for (const Load& load : loads_) {
    records.push_back({load.from_ns, load.module});
    if (load.until_ns != UINT64_MAX)
      records.push_back({load.until_ns, ModuleUnload{load.module.name}});
  }
  return records;
}

// One listing serves all loads of a build at one place. The newest are the likeliest to matter.
std::vector<SymbolListing> KeptModules::ListingsOfUnloaded() const {
  constexpr size_t kMostBytes = 8 << 20;
  std::vector<SymbolListing> listings;
  std::set<std::string_view> given;
  size_t bytes = 0;
  for (auto load = loads_.rbegin(); load != loads_.rend() && bytes < kMostBytes; ++load) {
    if (load->symbols.empty() || !given.insert(load->symbols).second) continue;
    bytes += load->symbols.size();
    listings.push_back({std::max<uint64_t>(load->from_ns, 1), KernelSymbols::Parse(load->symbols)});
  }
  return listings;
}

}  // namespace kmem
