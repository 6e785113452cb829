#include "kmem/format/mapping_store.h"

#include <tuple>

namespace kmem {

bool MappingStore::ByFile::operator()(const Mapping& a, const Mapping& b) const {
  return std::tie(a.inode, a.device, a.object_id, a.path) <
         std::tie(b.inode, b.device, b.object_id, b.path);
}

void MappingStore::Add(const Mapping& mapping) {
  entries_.push_back({mapping.start, mapping.length, mapping.file_offset,
                      &*files_.insert(mapping).first, mapping.pid, mapping.protection});
}

Mapping MappingStore::Copy(size_t number) const {
  const Entry& entry = entries_[number];
  Mapping mapping = *entry.file;
  mapping.pid = entry.pid;
  mapping.start = entry.start;
  mapping.length = entry.length;
  mapping.file_offset = entry.file_offset;
  mapping.protection = entry.protection;
  return mapping;
}

const Mapping* MappingStore::Get(size_t number) const {
  const std::lock_guard lock(mutex_);
  auto known = asked_for_.find(number);
  if (known == asked_for_.end()) known = asked_for_.emplace(number, Copy(number)).first;
  return &known->second;
}

}  // namespace kmem
