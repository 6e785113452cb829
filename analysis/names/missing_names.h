#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "kmem/format/error.h"
#include "kmem/symbolizer/elf/binary_finder.h"

namespace kmem {

// Counts distinct addresses that lack something, by what would supply it.
class MissingNames {
 public:
  // `remedy` goes on from a count: "in /bin/sh (give it with --symfs)".
  void Add(const std::string& remedy, uint64_t address) { addresses_[remedy].insert(address); }

  // "3 addresses LACK: 2 in ...; 1 in ...", or nothing if none does.
  std::optional<Notice> Summary(std::string kind, std::string_view lack) const;

 private:
  std::map<std::string, std::set<uint64_t>> addresses_;
};

// "in /bin/sh, build-id 01ab (REMEDY)"
std::string InBinary(const WantedBinary& binary, std::string_view remedy);

}  // namespace kmem
