#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kmem/format/kernel_symbols.h"
#include "kmem/writer/live/kernel/kcore.h"

namespace kmem {

struct AddressRange {
  uint64_t first = 0;
  uint64_t end = 0;

  bool Contains(uint64_t address) const { return address - first < end - first; }
};

// /proc/kpageflags.
class FrameFlags {
 public:
  FrameFlags();  // Throws Error, with the remedy.
  // Frames that the file does not have get page_flag::kNoPage.
  void Read(uint64_t first_pfn, std::span<uint64_t> flags) const;
  uint64_t HeadOf(uint64_t pfn) const;  // The first frame of its compound page.

 private:
  UniqueFd file_;
};

// The RAM of a running 64-bit kernel, as /proc/kcore lists it.
class KernelMemory {
 public:
  // Throws Error, with the remedy. `symbols` must outlive it.
  explicit KernelMemory(const KernelSymbols& symbols);

  const Kcore& kcore() const { return kcore_; }
  const KernelSymbols& symbols() const { return symbols_; }
  uint64_t Symbol(const char* name) const;  // Throws Error.
  std::optional<uint64_t> FindSymbol(const char* name) const;
  // For what /proc/kallsyms lacks.
  void Learn(const char* name, uint64_t address) { learned_[name] = address; }
  void LearnPercpuOffsets(std::vector<uint64_t> offsets) { learned_offsets_ = std::move(offsets); }

  uint64_t page_bytes() const { return page_bytes_; }
  const std::vector<AddressRange>& frames() const { return frames_; }
  // Where the kernel maps all of its RAM.
  uint64_t AddressOf(uint64_t pfn) const { return direct_base_ + pfn * page_bytes_; }
  uint64_t PhysicalOf(uint64_t address) const { return address - direct_base_; }
  const AddressRange& direct_map() const { return direct_map_; }

  // The caller must find the one that the kernel confirms.
  std::vector<PageLayout> PageLayoutCandidates(uint64_t struct_page_bytes) const;

  const AddressRange& image() const { return image_; }
  // Where a byte of RAM is in the kernel's image, if it is.
  std::optional<uint64_t> InImage(uint64_t direct_address) const;

  // False, with zeros, if kcore does not have it all.
  bool Read(uint64_t address, std::span<uint64_t> words) const;
  uint64_t Word(uint64_t address) const;
  uint32_t Number(uint64_t address) const;
  std::string Text(uint64_t address) const;
  uint64_t bytes_read() const { return bytes_read_; }

  // What to add to a per-CPU address, for each CPU.
  std::vector<uint64_t> ReadPercpuOffsets() const;
  // Whether kcore copies through this page, which then has whatever was read before it.
  bool IsOwnBuffer(uint64_t address) const;

 private:
  const KernelSymbols& symbols_;
  std::map<std::string, uint64_t> learned_;
  std::vector<uint64_t> learned_offsets_;
  Kcore kcore_;
  uint64_t page_bytes_;
  std::vector<AddressRange> frames_;
  uint64_t direct_base_ = 0;
  AddressRange direct_map_;
  AddressRange image_;
  uint64_t image_physical_ = 0;
  mutable uint64_t bytes_read_ = 0;
};

// As KernelSymbols::IndexAtOrBefore, but never an assembler's mark such as arm64's $x.
std::optional<size_t> NamedAtOrBefore(const KernelSymbols& symbols, uint64_t address);

// A member of a struct that has been read as words.
inline uint64_t WordAt(std::span<const uint64_t> words, uint32_t offset) {
  return words[offset / 8];
}
uint32_t NumberAt(std::span<const uint64_t> words, uint32_t offset);

}  // namespace kmem
