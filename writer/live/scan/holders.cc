#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <map>

#include "kmem/writer/live/kernel/target_facts.h"
#include "kmem/writer/live/scan/memory_walk.h"
#include "kmem/writer/live/scan/scan.h"
#include "kmem/writer/live/scan/unlisted_variables.h"

namespace kmem {
namespace {

// Counts each allocated object under the symbol that tells most of its owner.
class HolderCensus final : public MemoryVisitor {
 public:
  HolderCensus(const KernelMemory& memory, const ScanListener& listener)
      : memory_(memory), symbols_(memory.symbols()), listener_(listener) {
    for (size_t i = 0; i < symbols_.size(); ++i) {
      const KernelSymbol symbol = symbols_[i];
      if (symbol.module.empty()) continue;
      modules_ = {modules_.end == 0 ? symbol.address : modules_.first,
                  symbol.address + kMostOffset};
    }
  }

  std::string Text() const {
    constexpr size_t kLargestCaches = 24;
    constexpr size_t kRowsOfCache = 16;
    std::vector<const std::pair<const std::string, Cache>*> caches;
    for (const auto& cache : caches_) caches.push_back(&cache);
    std::stable_sort(caches.begin(), caches.end(), [](const auto* a, const auto* b) {
      return a->second.bytes > b->second.bytes;
    });
    caches.resize(std::min(caches.size(), kLargestCaches));
    std::string text;
    for (const auto* cache : caches) {
      std::vector<std::pair<uint64_t, size_t>> rows;
      for (const auto& [symbol, objects] : cache->second.objects)
        rows.emplace_back(objects, symbol);
      std::sort(rows.rbegin(), rows.rend());
      rows.resize(std::min(rows.size(), kRowsOfCache));
      for (const auto& [objects, index] : rows) {
        const KernelSymbol symbol = symbols_[index];
        text += fmt::format("{} {} {} {} {}\n", objects * cache->second.slot_bytes, objects,
                            symbol.name, symbol.module.empty() ? "-" : symbol.module, cache->first);
      }
    }
    return text;
  }

 private:
  static constexpr uint64_t kMostOffset = 4096;  // Into a variable.

  struct Cache {
    uint64_t bytes = 0;
    uint64_t slot_bytes = 0;
    boost::unordered_flat_map<size_t, uint64_t> objects;  // By symbol.
  };
  struct Target {
    size_t symbol = 0;
    int rank = 0;
  };

  // A module tells more than the kernel does, and a callback more than a variable, which many may
  // share. An address within a function is a trace of some call, and names nobody.
  Target Look(uint64_t word) const {
    const std::optional<size_t> index = NamedAtOrBefore(symbols_, word);
    if (!index) return {};
    const KernelSymbol symbol = symbols_[*index];
    const bool in_image = memory_.image().Contains(word);
    const bool is_code =
        (symbol.type == 't' || symbol.type == 'T') && (!in_image || word < text_end_);
    if (symbol.module.empty() != in_image || word - symbol.address >= (is_code ? 1 : kMostOffset))
      return {};
    return {*index, 1 + (word == symbol.address ? 1 : 0) + (is_code ? 1 : 0) + (in_image ? 0 : 3)};
  }

  bool WantsContent(FrameUse /*use*/) const override { return false; }

  void OnSlab(const WalkedSlab& slab) override {
    Cache& cache = caches_[slab.cache.name];
    cache.bytes += slab.content.size_bytes();
    cache.slot_bytes = slab.cache.slot_bytes;
    const AddressRange image = memory_.image();
    for (size_t slot = 0; slot < slab.uses.size(); ++slot) {
      if (slab.uses[slot] != SlotUse::kAllocated) continue;
      Target best;
      const std::span<const uint64_t> object = slab.Object(slot);
      for (const uint64_t word :
           object.first(std::min<size_t>(object.size(), slab.cache.object_bytes / 8))) {
        if (!image.Contains(word) && !modules_.Contains(word)) continue;
        const auto [known, added] = targets_.try_emplace(word);
        if (added) known->second = Look(word);
        if (known->second.rank > best.rank) best = known->second;
      }
      if (best.rank != 0) ++cache.objects[best.symbol];
    }
  }

  bool OnStretchEnd(double share_done) override {
    constexpr size_t kMostTargets = size_t{1} << 17;
    if (targets_.size() > kMostTargets) targets_.clear();
    return listener_({1, share_done});
  }

  const KernelMemory& memory_;
  const KernelSymbols& symbols_;
  const ScanListener& listener_;
  uint64_t text_end_ =
      memory_.Symbol("_etext");  // Some kernels give their variables a code's type.
  AddressRange modules_;
  std::map<std::string, Cache> caches_;
  boost::unordered_flat_map<uint64_t, Target> targets_;
};

}  // namespace

std::optional<std::string> ScanHolders(const std::string& layouts, const ScanListener& listener) {
  constexpr int kNiceness = 10;
  setpriority(PRIO_PROCESS, 0, kNiceness);
  const KernelSymbols symbols = ReadKernelSymbols();
  KernelMemory memory(symbols);
  const ScanLayouts structs(layouts);
  LearnUnlistedVariables(memory, structs);
  HolderCensus census(memory, listener);
  if (!MemoryWalk(memory, structs).Run(census)) return std::nullopt;
  return census.Text();
}

}  // namespace kmem
