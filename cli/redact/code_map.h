#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "kmem/analysis/names/kernel_names.h"
#include "kmem/cli/redact/stand_ins.h"
#include "kmem/reader/capture.h"

namespace kmem {

// Gives the kernel's code new addresses that keep each name and offset, and nothing of where the
// code was. No shift would do: one known address, or the gap between two modules, undoes it. So
// each function becomes a stand-in (section 8.2 of spec/FORMAT.md), numbered as it comes.
class CodeMap {
 public:
  // `capture` must outlive it.
  explicit CodeMap(Capture& capture);

  uint64_t Map(uint64_t address, uint64_t time_ns, Names::Use use);
  // For an address that has no name and no module.
  uint64_t MapUnnamed(uint64_t address);

  // The loads and unloads, at their new addresses, and not in time order.
  void AppendModuleRecords(const Keep& keep, StandIns& stand_ins,
                           std::vector<HistoryRecord>& records) const;
  // The functions that Map has met, and those whose mere presence a report asks about.
  SymbolListing MakeListing();
  size_t unnamed() const { return unnamed_.size(); }

 private:
  uint64_t Resolve(uint64_t address, uint64_t time_ns, Names::Use use);
  uint32_t NumberOf(const KernelSymbol& symbol);
  uint64_t NewAddressOfModule(size_t index) const;

  Capture& capture_;
  BinaryStore binaries_;
  KernelNames names_;
  std::vector<History::LoadedModule> modules_;
  std::map<std::string, size_t> functions_;  // By their line of the original's kallsyms.
  std::string listing_;
  boost::unordered_flat_map<uint64_t, uint64_t> unnamed_;

  // Of exact and of return addresses. They hold until a module comes or goes.
  std::array<boost::unordered_flat_map<uint64_t, uint64_t>, 2> known_;
  uint64_t known_from_ns_ = 0;
  uint64_t known_until_ns_ = 0;
};

}  // namespace kmem
