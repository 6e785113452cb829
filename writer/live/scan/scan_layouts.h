#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kmem/writer/live/kernel/btf.h"

namespace kmem {

// The kernel's structs that a scan reads. All of it throws Error, with the remedy.
class ScanLayouts {
 public:
  // `file` has BTF, bare or in an ELF file. Empty for the running kernel's own.
  explicit ScanLayouts(const std::string& file);

  bool Has(const char* structure) const { return structs_.contains(structure); }
  uint32_t Size(const char* structure) const;
  std::optional<uint32_t> Find(const char* structure, const char* member) const;
  uint32_t Offset(const char* structure, const char* member) const;

 private:
  std::string name_;
  StructLayouts structs_;
};

}  // namespace kmem
