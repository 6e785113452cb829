#include "kmem/writer/live/kernel/page_layout_probe.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <memory>

#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/writer/live/kernel/btf.h"
#include "kmem/writer/live/kernel/kcore.h"
#include "kmem/writer/live/kernel/page_pair_probe.h"
#include "kmem/writer/live/kernel/ram_zones.h"

namespace kmem {
namespace {

constexpr std::array<std::string_view, 5> kPageLayoutWayNames = {"auto", "trace_text", "kprobe",
                                                                 "kcore", "none"};

// Anonymous pages of ours. The kernel tells their pfns in pagemap, and writes the number of each
// one's virtual page into its `struct page`, so they test a layout without any trace.
class WitnessPages {
 public:
  explicit WitnessPages(size_t page_size)
      : page_size_(page_size),
        memory_(mmap(nullptr, kCount * page_size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (memory_ == MAP_FAILED) return;
    madvise(memory_, kCount * page_size, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < kCount; ++i) static_cast<volatile char*>(memory_)[i * page_size] = 1;
  }
  WitnessPages(const WitnessPages&) = delete;
  WitnessPages& operator=(const WitnessPages&) = delete;
  ~WitnessPages() {
    if (memory_ != MAP_FAILED) munmap(memory_, kCount * page_size_);
  }

  bool Confirm(const PageLayout& layout, const Kcore& kcore) const {
    if (memory_ == MAP_FAILED) return false;
    const uint64_t first = reinterpret_cast<uintptr_t>(memory_) / page_size_;
    const UniqueFd pagemap(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
    std::array<uint64_t, kCount> entries{};
    const ssize_t count =
        pread(pagemap.get(), entries.data(), sizeof entries, static_cast<off_t>(first * 8));
    if (count != static_cast<ssize_t>(sizeof entries)) return false;
    for (size_t i = 0; i < kCount; ++i) {
      const std::optional<uint64_t> page = layout.PfnToPage(entries[i] & kPagemapPfnBits);
      if (!page) return false;
      const std::vector<uint64_t> words =
          kcore.ReadWords(*page, static_cast<size_t>(layout.struct_page_size / kcore.word_bytes()));
      if (std::find(words.begin(), words.end(), first + i) == words.end()) return false;
    }
    return true;
  }

 private:
  static constexpr size_t kCount = 16;
  static constexpr uint64_t kPagemapPfnBits = (uint64_t{1} << 55) - 1;

  size_t page_size_;
  void* memory_;
};

// The pages of the allocator's largest block, which never crosses from one section to another.
uint64_t LargestBlockPages() {
  const std::string buddyinfo = TryReadFile("/proc/buddyinfo").value_or("");
  std::string_view line = LineReader(buddyinfo).Next().value_or("");
  int orders = -4;  // "Node 0, zone DMA" comes before the counts.
  while (!TakeWord(line).empty()) ++orders;
  return orders > 0 && orders < 32 ? uint64_t{1} << (orders - 1) : 1;
}

void WidenToWholeBlocks(PageLayout& layout, uint64_t block_pages) {
  for (PageRange& range : layout.ranges) {
    const uint64_t before = range.first_pfn % block_pages;
    range.first_pfn -= before;
    range.address -= before * layout.struct_page_size;
    range.count = (range.count + before + block_pages - 1) / block_pages * block_pages;
  }
}

uint64_t PagesInLayout(const PageLayout& layout) {
  uint64_t pages = 0;
  for (const PageRange& range : layout.ranges) pages += range.count;
  return pages;
}

class PageLayoutSearch {
 public:
  PageLayoutSearch(const Tracefs& tracefs, const KernelSymbols& symbols)
      : tracefs_(tracefs),
        symbols_(symbols),
        ram_(ParseRamSpan(TryReadFile("/proc/zoneinfo").value_or(""))) {}

  void Try(PageLayoutWay way) {
    try {
      finding_.layout = way == PageLayoutWay::kKcore ? FromKcore() : FromPairs(way);
    } catch (const Error& error) {
      finding_.failures.push_back({way, error.what()});
    }
  }

  bool found() const { return finding_.layout.has_value(); }
  bool complete() const { return complete_; }

  PageLayoutFinding Finish() {
    std::string reasons;
    for (const PageLayoutFinding::Failure& failure : finding_.failures) {
      reasons += fmt::format(" [{}: {}]", PageLayoutWayName(failure.way), failure.reason);
    }
    if (!found()) {
      finding_.notice = {"page_layout_unknown",
                         "the page layout is unknown, so pfns and struct page addresses cannot be "
                         "converted" +
                             reasons};
    } else if (!complete_) {
      finding_.notice = {"page_layout_partial",
                         fmt::format("the page layout is proven for only {} pages, so others have "
                                     "no known struct page address{}",
                                     PagesInLayout(*finding_.layout), reasons)};
    }
    return std::move(finding_);
  }

 private:
  PageLayout FromPairs(PageLayoutWay way) {
    if (!probe_) probe_ = std::make_unique<PagePairProbe>(tracefs_);
    PageLayout layout =
        way == PageLayoutWay::kKprobe ? probe_->FromKprobe() : probe_->FromTraceText();
    complete_ = probe_->array() == PageArray::kSingle;
    if (ram_) {
      FitLayoutToRam(layout, *ram_);
      if (!complete_) WidenToWholeBlocks(layout, LargestBlockPages());
      FitLayoutToRam(layout, *ram_);
      complete_ = complete_ || PagesInLayout(layout) == ram_->end_pfn - ram_->first_pfn;
    }
    return layout;
  }

  uint64_t StructPageSize(const Kcore& kcore) const {
    std::optional<uint64_t> size = kcore.NotedNumber("SIZE(page)");
    if (!size && found()) size = finding_.layout->struct_page_size;
    if (!size) size = ReadKernelTypes().struct_page_size;
    if (size) return *size;
    throw Error(
        "nothing gives the size of struct page; build the kernel with CONFIG_KEXEC=y or "
        "CONFIG_DEBUG_INFO_BTF=y");
  }

  PageLayout FromKcore() {
    const Kcore kcore;
    if (!ram_) throw Error("/proc/zoneinfo names no RAM; mount /proc");
    const auto page_size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    const WitnessPages witnesses(page_size);
    for (PageLayout& layout :
         KcoreLayoutCandidates(kcore, symbols_, {*ram_, page_size, StructPageSize(kcore)})) {
      if (found() ? ConfirmsPageLayout(probe_->pairs(), layout)
                  : witnesses.Confirm(layout, kcore)) {
        complete_ = true;
        return std::move(layout);
      }
    }
    throw Error(
        "/proc/kcore gives no layout that the kernel confirms; build the kernel with "
        "CONFIG_KEXEC=y and CONFIG_PROC_PAGE_MONITOR=y");
  }

  const Tracefs& tracefs_;
  const KernelSymbols& symbols_;
  std::optional<RamSpan> ram_;
  std::unique_ptr<PagePairProbe> probe_;
  PageLayoutFinding finding_;
  bool complete_ = false;
};

}  // namespace

PageLayoutWay ParsePageLayoutWay(std::string_view name) {
  for (size_t i = 0; i < kPageLayoutWayNames.size(); ++i) {
    if (kPageLayoutWayNames[i] == name) return static_cast<PageLayoutWay>(i);
  }
  throw UsageError(fmt::format(
      "{}: no such way to learn the page layout; use auto, trace_text, kprobe, kcore or none",
      name));
}

std::string_view PageLayoutWayName(PageLayoutWay way) {
  return kPageLayoutWayNames[static_cast<size_t>(way)];
}

PageLayoutFinding ProbePageLayout(const Tracefs& tracefs, const KernelSymbols& symbols,
                                  PageLayoutWay way, bool kprobes) {
  PageLayoutSearch search(tracefs, symbols);
  if (way == PageLayoutWay::kAuto) {
    search.Try(PageLayoutWay::kTraceText);
    if (!search.found() && kprobes) search.Try(PageLayoutWay::kKprobe);
    if (!search.complete()) search.Try(PageLayoutWay::kKcore);
  } else if (way != PageLayoutWay::kNone) {
    search.Try(way);
  }
  return search.Finish();
}

}  // namespace kmem
