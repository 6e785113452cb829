#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kmem/analysis/names/binary_store.h"
#include "kmem/analysis/names/missing_names.h"
#include "kmem/analysis/names/names.h"

namespace kmem {

// The user-space half of Names. Names that it gives are as the linker knows them.
class UserNames {
 public:
  // All three must outlive this object.
  UserNames(const History& history, BinaryStore& binaries, MissingNames& unnamed)
      : history_(history), binaries_(binaries), unnamed_(unnamed) {}

  Location Code(int32_t pid, uint64_t address, uint64_t time_ns, Names::Use use);
  Location Data(int32_t pid, uint64_t address, uint64_t time_ns);

  // For a location from Code; null if it is in no binary.
  BinaryStore::Binary* BinaryOf(const Location& location);

 private:
  bool NameVariable(const Mapping& code, Location& location);
  void CountUnnamed(BinaryStore::Binary& binary, uint64_t address);
  bool IsStackGrowth(int32_t pid, uint64_t address, uint64_t time_ns) const;
  const std::vector<const Mapping*>& CodeOf(int32_t pid, uint64_t time_ns);

  const History& history_;
  BinaryStore& binaries_;
  MissingNames& unnamed_;
  // CodeMappings of the process and mapping version that were last asked about.
  std::optional<std::pair<int32_t, uint64_t>> code_version_;
  std::vector<const Mapping*> code_;
};

}  // namespace kmem
