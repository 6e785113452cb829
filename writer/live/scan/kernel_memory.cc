#include "kmem/writer/live/scan/kernel_memory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <functional>

#include "kmem/format/error.h"
#include "kmem/format/limits.h"
#include "kmem/format/page_flags.h"
#include "kmem/symbolizer/elf/elf_symbols.h"

namespace kmem {

FrameFlags::FrameFlags() : file_(open("/proc/kpageflags", O_RDONLY | O_CLOEXEC)) {
  if (file_) return;
  throw SystemError("/proc/kpageflags", errno,
                    "run as root, on a kernel with CONFIG_PROC_PAGE_MONITOR=y");
}

void FrameFlags::Read(uint64_t first_pfn, std::span<uint64_t> flags) const {
  const ssize_t bytes =
      pread(file_.get(), flags.data(), flags.size_bytes(), static_cast<off_t>(8 * first_pfn));
  std::fill(flags.begin() + std::max<ssize_t>(bytes, 0) / 8, flags.end(), page_flag::kNoPage);
}

uint64_t FrameFlags::HeadOf(uint64_t pfn) const {
  for (uint64_t flags = 0; Read(pfn, {&flags, 1}), (flags & page_flag::kTail) != 0;) --pfn;
  return pfn;
}

KernelMemory::KernelMemory(const KernelSymbols& symbols)
    : symbols_(symbols), page_bytes_(static_cast<uint64_t>(sysconf(_SC_PAGESIZE))) {
  if (kcore_.word_bytes() != 8) {
    throw Error("a 32-bit kernel does not show all of its RAM in /proc/kcore; use kmemleak there");
  }
  const uint64_t text = Symbol("_stext");
  const Kcore::Segment* largest = nullptr;
  for (const Kcore::Segment& segment : kcore_.segments()) {
    if (segment.physical == UINT64_MAX) continue;
    if (text - segment.address < segment.size &&
        (image_.end == 0 || segment.size < image_.end - image_.first)) {
      image_ = {segment.address, segment.address + segment.size};
      image_physical_ = segment.physical;
    }
    if (largest == nullptr || segment.size > largest->size) largest = &segment;
  }
  if (largest == nullptr || image_.end == 0) {
    throw Error("/proc/kcore does not say where its RAM lies; that takes Linux 4.11");
  }
  direct_base_ = largest->address - largest->physical;
  for (const Kcore::Segment& segment : kcore_.segments()) {
    if (segment.physical == UINT64_MAX || segment.address - segment.physical != direct_base_)
      continue;
    frames_.push_back(
        {segment.physical / page_bytes_, (segment.physical + segment.size) / page_bytes_});
  }
  std::sort(frames_.begin(), frames_.end(),
            [](const AddressRange& a, const AddressRange& b) { return a.first < b.first; });
  direct_map_ = {AddressOf(frames_.front().first), AddressOf(frames_.back().end)};
}

std::optional<uint64_t> KernelMemory::FindSymbol(const char* name) const {
  const auto learned = learned_.find(name);
  return learned != learned_.end() ? learned->second : symbols_.AddressOf(name);
}

uint64_t KernelMemory::Symbol(const char* name) const {
  if (const std::optional<uint64_t> address = FindSymbol(name)) return *address;
  throw Error(fmt::format(
      "/proc/kallsyms does not give {}; it takes CONFIG_KALLSYMS_ALL=y, and kernel.kptr_restrict "
      "below 2",
      name));
}

std::vector<PageLayout> KernelMemory::PageLayoutCandidates(uint64_t struct_page_bytes) const {
  const RamSpan ram{frames_.front().first, frames_.back().end};
  return KcoreLayoutCandidates(kcore_, symbols_, {ram, page_bytes_, struct_page_bytes});
}

std::optional<uint64_t> KernelMemory::InImage(uint64_t direct_address) const {
  const uint64_t address = image_.first + (PhysicalOf(direct_address) - image_physical_);
  return image_.Contains(address) ? std::optional(address) : std::nullopt;
}

bool KernelMemory::Read(uint64_t address, std::span<uint64_t> words) const {
  if (kcore_.Read(address, words.data(), words.size_bytes())) {
    bytes_read_ += words.size_bytes();
    return true;
  }
  std::fill(words.begin(), words.end(), 0);
  return false;
}

uint64_t KernelMemory::Word(uint64_t address) const {
  uint64_t word = 0;
  Read(address, {&word, 1});
  return word;
}

uint32_t KernelMemory::Number(uint64_t address) const {
  uint32_t number = 0;
  return kcore_.Read(address, &number, sizeof number) ? number : 0;
}

std::string KernelMemory::Text(uint64_t address) const {
  std::array<char, 64> text{};
  if (!kcore_.Read(address, text.data(), text.size() - 1)) return {};
  return text.data();
}

std::vector<uint64_t> KernelMemory::ReadPercpuOffsets() const {
  if (!learned_offsets_.empty()) return learned_offsets_;
  const std::optional<uint64_t> table = symbols_.AddressOf("__per_cpu_offset");
  if (!table) return {0};  // Built for one CPU.
  std::vector<uint64_t> offsets(std::min(Number(Symbol("nr_cpu_ids")), limits::kCpus));
  Read(*table, offsets);
  return offsets;
}

bool KernelMemory::IsOwnBuffer(uint64_t address) const {
  std::array<uint64_t, 32> code{};
  std::array<uint64_t, 32> found{};
  return Read(image_.first + 16 * page_bytes_, code) && Read(address, found) && code == found &&
         std::any_of(code.begin(), code.end(), std::identity());
}

std::optional<size_t> NamedAtOrBefore(const KernelSymbols& symbols, uint64_t address) {
  for (std::optional<size_t> first; (first = symbols.IndexAtOrBefore(address));) {
    address = symbols[*first].address;
    for (size_t i = *first; i < symbols.size() && symbols[i].address == address; ++i) {
      if (!IsAssemblerMark(symbols[i].name)) return i;
    }
    if (address-- == 0) break;
  }
  return std::nullopt;
}

uint32_t NumberAt(std::span<const uint64_t> words, uint32_t offset) {
  uint32_t number = 0;
  std::memcpy(&number, std::as_bytes(words).subspan(offset, sizeof number).data(), sizeof number);
  return number;
}

}  // namespace kmem
