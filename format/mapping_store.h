#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "kmem/format/history_record.h"

namespace kmem {

// The mappings of a history, by number. Thousands of processes map the same few files, so each
// file's strings are held once, and a whole Mapping is made only for those that are asked for.
class MappingStore {
 public:
  size_t size() const { return entries_.size(); }
  void Add(const Mapping& mapping);

  bool Holds(size_t number, uint64_t address) const {
    const Entry& entry = entries_[number];
    return address >= entry.start && address - entry.start < entry.length;
  }
  Mapping Copy(size_t number) const;
  // It lives as long as the store. Any thread may call this.
  const Mapping* Get(size_t number) const;

 private:
  struct Entry {
    uint64_t start;
    uint64_t length;
    uint64_t file_offset;
    const Mapping* file;
    int32_t pid;
    uint32_t protection;
  };
  struct ByFile {
    bool operator()(const Mapping& a, const Mapping& b) const;
  };

  std::set<Mapping, ByFile> files_;  // The first mapping of each.
  std::deque<Entry> entries_;
  mutable std::mutex mutex_;
  mutable std::map<size_t, Mapping> asked_for_;
};

}  // namespace kmem
