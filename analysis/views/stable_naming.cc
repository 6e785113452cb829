#include "kmem/analysis/views/stable_naming.h"

#include <algorithm>

#include "kmem/analysis/names/stable_name.h"

namespace kmem {
namespace {

// More names than this at one address mark a section's start or a folded stub.
constexpr size_t kMostFunctionAliases = 8;

// Every module has these two, and a section's marker lies on whichever function comes first.
bool NamesOneFunction(std::string_view name) {
  return name != "init_module" && name != "cleanup_module" && !name.starts_with('$') &&
         !name.starts_with(".L") && !name.ends_with("text") && !name.ends_with("text_start") &&
         !name.ends_with("text_end");
}

}  // namespace

StableNaming::StableNaming(const std::vector<Replay*>& replays)
    : Naming(replays.front()->catalog()) {
  for (Replay* replay : replays) LearnAliases(*replay);
  for (Replay* replay : replays) {
    const Catalog& catalog = replay->catalog();
    for (const OriginId id : catalog.origins()) {
      const Site& site = catalog.site(catalog.origin(id).site);
      if (site.location.symbol.empty() || !site.Module()) continue;
      modules_[Canonical(site.location.symbol)] = *site.Module();
    }
  }
}

KeyPart StableNaming::OfSite(const Subject& subject) {
  KeyPart part = OfFunction(subject);
  if (part.name) part.name = subject.site().Text();
  return part;
}

KeyPart StableNaming::OfFunction(const Subject& subject) { return FunctionOf(subject.site()); }

KeyPart StableNaming::OfOwner(const Subject& subject) {
  const Site& owner = subject.catalog.site(subject.entry.ownership.owner);
  KeyPart part = FunctionOf(owner);
  if (!part.module) part.module = owner.Module();
  return part;
}

KeyPart StableNaming::OfTask(const Subject& subject) { return {Naming::OfTask(subject).name}; }

KeyPart StableNaming::OfStack(const Subject& subject) {
  std::vector<uint32_t> functions;
  for (const SiteId id : subject.catalog.stack(subject.entry.stack)) {
    const Site& frame = subject.catalog.site(id);
    const auto [known, added] = numbers_of_sites_.try_emplace(&frame);
    if (added) {
      const auto fresh = static_cast<uint32_t>(function_numbers_.size());
      known->second = function_numbers_.try_emplace(FunctionOf(frame), fresh).first->second;
    }
    functions.push_back(known->second);
  }
  const auto [known, added] =
      stack_numbers_.try_emplace(std::move(functions), first_stacks_.size());
  if (added) first_stacks_.emplace_back(&subject.catalog, subject.entry.stack);
  KeyPart part = OfFunction(subject);
  part.number = known->second;
  return part;
}

std::vector<const Site*> StableNaming::Frames(int64_t number) const {
  const auto& [catalog, stack] = first_stacks_[static_cast<size_t>(number)];
  return Naming(*catalog).Frames(IndexOf(stack));
}

KeyPart StableNaming::FunctionOf(const Site& site) const {
  KeyPart part;
  if (site.location.symbol.empty()) {
    part.module = site.Module();
    return part;
  }
  part.name = Canonical(site.location.symbol);
  if (const auto module = modules_.find(*part.name); module != modules_.end()) {
    part.module = module->second;
  }
  return part;
}

// Names that share an address in either kernel are joined, as each may have shown another of them.
void StableNaming::LearnAliases(Replay& replay) {
  const Catalog& catalog = replay.catalog();
  for (const OriginId id : catalog.origins()) {
    const Site& site = catalog.site(catalog.origin(id).site);
    if (site.location.symbol.empty()) continue;
    shown_.insert(StableFunctionName(site.location.symbol));
    if (!site.address || !site.location.offset) continue;
    for (const SymbolListing& listing : replay.capture().Symbols()) {
      LearnAliasesAt(listing.symbols, *site.address - *site.location.offset, site.location.symbol);
    }
  }
}

void StableNaming::LearnAliasesAt(const KernelSymbols& symbols, uint64_t address,
                                  std::string_view symbol) {
  std::vector<std::string_view> names;
  for (size_t i = symbols.IndexAtOrBefore(address).value_or(symbols.size());
       i < symbols.size() && symbols[i].address == address; ++i) {
    if (names.size() == kMostFunctionAliases) return;
    names.push_back(symbols[i].name);
  }
  if (std::find(names.begin(), names.end(), symbol) == names.end()) return;
  for (const std::string_view alias : names) {
    if (NamesOneFunction(alias)) Join(StableFunctionName(symbol), StableFunctionName(alias));
  }
}

void StableNaming::Join(const std::string& a, const std::string& b) {
  if (a == b) return;
  auto joined = std::make_shared<std::set<std::string>>(std::set<std::string>{a, b});
  for (const std::string& name : {a, b}) {
    if (const auto family = families_.find(name); family != families_.end()) {
      joined->insert(family->second->begin(), family->second->end());
    }
  }
  for (const std::string& name : *joined) families_[name] = joined;
}

std::string StableNaming::Canonical(std::string_view symbol) const {
  std::string name = StableFunctionName(symbol);
  const auto family = families_.find(name);
  if (family == families_.end()) return name;
  const std::set<std::string>& names = *family->second;
  const auto shown = std::find_if(names.begin(), names.end(),
                                  [this](const std::string& one) { return shown_.contains(one); });
  return shown != names.end() ? *shown : name;
}

}  // namespace kmem
