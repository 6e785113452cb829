#include "kmem/analysis/samples/mem_keys.h"

#include <fmt/core.h>

#include "kmem/format/text.h"

namespace kmem {
namespace {

template <typename T>
MemCell KnownMemCell(std::optional<T> value) {
  return value ? MemCell(std::move(*value)) : MemCell();
}

MemCell TextMemCell(std::string_view text) {
  return text.empty() ? MemCell() : MemCell(std::string(text));
}

MemCell DataSymbolCell(MemFacts& facts) {
  const Location& data = facts.Data();
  if (!data.symbol.empty()) return std::string(data.symbol);
  const bool region =
      data.object == "[heap]" || data.object == "[stack]" || data.object == "[anon]";
  return region ? TextMemCell(data.object) : MemCell();
}

MemCell DataOffsetCell(MemFacts& facts) {
  if (const auto object = facts.Object()) return object->offset;
  return facts.Data().symbol.empty() ? MemCell() : KnownMemCell(facts.Data().offset);
}

MemCell DataAddressCell(MemFacts& facts) {
  return facts.sample().address == 0 ? MemCell() : Hex(facts.sample().address);
}

MemCell ProcessCell(MemFacts& facts) {
  const int32_t pid = facts.sample().task.pid;
  return pid < 0 ? MemCell() : static_cast<uint64_t>(pid);
}

constexpr MemKey kMemKeys[] = {
    {"local_weight", "Each", [](MemFacts& f) { return MemCell(f.sample().weight); }},
    {"mem", "Memory", [](MemFacts& f) { return KnownMemCell(f.sample().source.Level()); }},
    {"sym", "Function", [](MemFacts& f) { return KnownMemCell(f.Code().Function()); }},
    {"dso", "Object", [](MemFacts& f) { return TextMemCell(f.Code().location.object); }},
    {"symbol_daddr", "Data", DataSymbolCell},
    {"dso_daddr", "Data object", [](MemFacts& f) { return TextMemCell(f.Data().object); }},
    {"snoop", "Snoop", [](MemFacts& f) { return KnownMemCell(f.sample().source.Snoop()); }},
    {"tlb", "TLB", [](MemFacts& f) { return KnownMemCell(f.sample().source.Tlb()); }},
    {"locked", "Locked", [](MemFacts& f) { return KnownMemCell(f.sample().source.Locked()); }},
    {"alloc_site", "Allocated at", [](MemFacts& f) { return KnownMemCell(f.AllocationSite()); },
     true},
    {"offset_daddr", "Offset", DataOffsetCell, true},
    {"daddr", "Address", DataAddressCell},
    {"comm", "Task", [](MemFacts& f) { return KnownMemCell(f.Comm()); }},
    {"pid", "PID", ProcessCell},
    {"event", "Event", [](MemFacts& f) { return TextMemCell(f.sample().schema->name); }},
};

}  // namespace

const Location& MemFacts::Data() {
  if (!data_) data_ = SampleData(sample_, replay_.names());
  return *data_;
}

std::optional<SlabObjectIndex::Place> MemFacts::Object() const {
  return sample_.in_kernel ? objects_.Find(sample_.address) : std::nullopt;
}

std::optional<std::string> MemFacts::AllocationSite() const {
  const auto object = Object();
  return object ? replay_.catalog().site(object->site).Text() : std::nullopt;
}

std::optional<std::string> MemFacts::Comm() const {
  Catalog& catalog = replay_.catalog();
  return catalog.task(catalog.TaskAt(sample_.task, sample_.time_ns)).comm;
}

std::span<const MemKey> MemKeys() { return kMemKeys; }

const MemKey& FindMemKey(std::string_view name) {
  std::string names;
  for (const MemKey& key : kMemKeys) {
    if (key.name == name) return key;
    names += fmt::format(" {}", key.name);
  }
  throw UsageError(fmt::format("unknown sort key '{}'; use any of{}", name, names));
}

}  // namespace kmem
