#include "kmem/writer/live/scan/scan_objects.h"

#include <algorithm>

namespace kmem {

ScanObjects::ScanObjects(size_t most) { all_.reserve(most + most / 8); }

void ScanObjects::Sort() {
  std::sort(all_.begin(), all_.end(), [](const ScanObject& a, const ScanObject& b) {
    return a.kind != b.kind ? a.kind < b.kind : a.address < b.address;
  });
  auto first = all_.begin();
  for (size_t kind = 0; kind < by_kind_.size(); ++kind) {
    const auto end = std::partition_point(first, all_.end(), [&](const ScanObject& object) {
      return static_cast<size_t>(object.kind) == kind;
    });
    by_kind_[kind] = {first, end};
    first = end;
  }
}

ScanObject* ScanObjects::Find(ScanKind kind, uint64_t address) {
  std::span<ScanObject> objects = of(kind);
  if (objects.empty()) return nullptr;
  if (kind == ScanKind::kSlab) {
    const uint64_t frame = address >> 12;
    Near& near = near_[static_cast<size_t>(frame % 4096)];
    if (near.frame != frame) near = {frame, Within(kind, frame << 12, 4096)};
    objects = near.objects;
  }
  const auto after =
      std::partition_point(objects.begin(), objects.end(),
                           [&](const ScanObject& one) { return one.address <= address; });
  return after != objects.begin() && (after - 1)->Contains(address) ? &*(after - 1) : nullptr;
}

std::span<ScanObject> ScanObjects::Within(ScanKind kind, uint64_t address, uint64_t size) {
  const std::span<ScanObject> objects = of(kind);
  auto first = std::partition_point(objects.begin(), objects.end(),
                                    [&](const ScanObject& one) { return one.address < address; });
  // The end is near, so it is sought in steps that double.
  const auto is_within = [&](const ScanObject& one) { return one.address - address < size; };
  std::ptrdiff_t step = 1;
  while (step < objects.end() - first && is_within(first[step])) step *= 2;
  const auto end = std::partition_point(first + step / 2,
                                        first + std::min(step, objects.end() - first), is_within);
  if (first != objects.begin() && (first - 1)->Contains(address)) --first;
  return {first, end};
}

}  // namespace kmem
