#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/kernel_symbols.h"
#include "kmem/format/page_layout.h"
#include "kmem/io/unique_fd.h"
#include "kmem/writer/live/kernel/ram_zones.h"

namespace kmem {

// The running kernel's memory, as /proc/kcore shows it. The kernel's word may be wider than ours.
class Kcore {
 public:
  struct Segment {
    uint64_t address;
    uint64_t size;
    uint64_t offset;
    uint64_t physical;  // All ones for what is no RAM of a known place.
  };

  // Throws Error, with the remedy.
  explicit Kcore(const std::string& path = "/proc/kcore");

  uint32_t word_bytes() const { return word_bytes_; }

  // Values of the VMCOREINFO note, which Linux 4.19 and later put here.
  std::optional<uint64_t> NotedSymbol(std::string_view name) const;
  std::optional<uint64_t> NotedNumber(std::string_view key) const;  // "SIZE(page)"

  // Empty if the file does not show all of them.
  std::vector<uint64_t> ReadWords(uint64_t address, size_t count) const;
  bool Read(uint64_t address, void* into, size_t bytes) const;
  const std::vector<Segment>& segments() const { return segments_; }

 private:
  template <typename Header, typename ProgramHeader>
  void ReadHeaders();
  std::string ReadBytes(uint64_t offset, size_t count) const;
  std::optional<std::string_view> Noted(std::string_view key) const;

  UniqueFd file_;
  uint32_t word_bytes_ = 0;
  std::vector<Segment> segments_;
  std::string vmcoreinfo_;
};

struct KcoreQuestion {
  RamSpan ram;
  uint64_t page_size = 0;
  uint64_t struct_page_size = 0;
};

// What the kernel's tables may mean. They leave open the first pfn of a flat array and the shape
// of the section table, so the caller must find the one layout that the kernel confirms.
std::vector<PageLayout> KcoreLayoutCandidates(const Kcore& kcore, const KernelSymbols& symbols,
                                              const KcoreQuestion& question);

}  // namespace kmem
