#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace kmem {

// What the processor said of a sampled access: the kernel's `union perf_mem_data_src`, whose bits
// have the same values in either byte order. Each text is empty where it said nothing.
class DataSource {
 public:
  explicit DataSource(uint64_t bits) : bits_(bits) {}

  bool is_load() const { return (bits_ & 0x02) != 0; }
  bool is_store() const { return (bits_ & 0x04) != 0; }

  std::optional<std::string> Level() const;  // "L1 hit", "Remote RAM (1 hop) hit"
  std::optional<std::string> Snoop() const;  // "None", "HitM"
  std::optional<std::string> Tlb() const;    // "L1 or L2 hit"
  std::optional<bool> Locked() const;

 private:
  uint64_t Bits(unsigned first, unsigned count) const {
    return bits_ >> first & ((uint64_t{1} << count) - 1);
  }
  std::string NumberedLevel() const;

  uint64_t bits_;
};

}  // namespace kmem
