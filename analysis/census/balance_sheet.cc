// From meminfo's counters, some of which overlap, to lines that do not.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kmem/analysis/census/account.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

class SheetDrawer {
 public:
  explicit SheetDrawer(Account& account) : account_(account), sheet_(account.sheet) {}

  void Draw() {
    sheet_.total_bytes = account_.Counter("MemTotal");
    Copy(sheet_line::kFree, "MemFree");
    Copy(sheet_line::kAnon, "AnonPages");
    Copy(sheet_line::kShmem, "Shmem");
    if (Has("Cached")) sheet_.Add(sheet_line::kPageCache, Excess(FileBytes(), Bytes("Shmem")));
    AddSlab();
    Copy(sheet_line::kPageTables, "PageTables");
    Copy(sheet_line::kKernelStacks, "KernelStack");
    Copy(sheet_line::kPerCpu, "Percpu");
    AddHugetlb();
    AddVmalloc();
    AddRareLines();
    NoteDoubts();
  }

 private:
  bool Has(std::string_view counter) const { return account_.Counter(counter).has_value(); }
  uint64_t Bytes(std::string_view counter) const { return account_.Counter(counter).value_or(0); }
  uint64_t FileBytes() const { return CappedSum(Bytes("Buffers"), Bytes("Cached")); }

  void Copy(const char* line, std::string_view counter) {
    if (Has(counter)) sheet_.Add(line, Bytes(counter));
  }
  void AddUnlessZero(const char* line, uint64_t bytes) {
    if (bytes != 0) sheet_.Add(line, bytes);
  }
  void Note(const char* kind, std::string message) {
    account_.notices.push_back({kind, std::move(message)});
  }

  void AddSlab() {
    const bool reclaimable = Has("SReclaimable");
    const bool unreclaimable = Has("SUnreclaim");
    if (!reclaimable && !unreclaimable) Copy(sheet_line::kSlab, "Slab");
    Copy(sheet_line::kSlabReclaimable, "SReclaimable");
    Copy(sheet_line::kSlabUnreclaimable, "SUnreclaim");
    if (reclaimable != unreclaimable && Has("Slab")) {
      sheet_.Add(reclaimable ? sheet_line::kSlabUnreclaimable : sheet_line::kSlabReclaimable,
                 Excess(Bytes("Slab"), Bytes(reclaimable ? "SReclaimable" : "SUnreclaim")));
    }
  }

  // Hugetlb, since 4.16, covers pages of every size. HugePages_Total has only the default one.
  void AddHugetlb() {
    if (Has("Hugetlb")) {
      Copy(sheet_line::kHugetlb, "Hugetlb");
    } else if (Has("HugePages_Total") && Has("Hugepagesize")) {
      sheet_.Add(sheet_line::kHugetlb,
                 CappedProduct(Bytes("HugePages_Total"), Bytes("Hugepagesize")));
    }
  }

  // Before 4.4, VmallocUsed is address space, and VmallocChunk its largest gap. Then both are 0,
  // until 5.3 makes the first count pages.
  bool VmallocUsedIsAddressSpace() const {
    if (Bytes("VmallocChunk") != 0) return true;
    return Has("Buffers") && !Has("MemAvailable") && !Has("Percpu");
  }

  void AddVmalloc() {
    const bool listed = !account_.vmalloc.empty();
    uint64_t listed_bytes = 0;
    uint64_t listed_stacks = 0;
    bool named = false;
    for (const VmallocCaller& caller : account_.vmalloc) {
      listed_bytes = CappedSum(listed_bytes, caller.bytes);
      if (AllocatesTaskStacks(caller.code)) listed_stacks = CappedSum(listed_stacks, caller.bytes);
      named = named || !caller.code.first.empty();
    }
    const bool counted = Bytes("VmallocUsed") != 0 && !VmallocUsedIsAddressSpace();
    if (!counted && !listed) {
      NoteUnknownVmalloc();
      return;
    }
    const uint64_t bytes = counted ? Bytes("VmallocUsed") : listed_bytes;
    uint64_t stacks = std::min(Bytes("KernelStack"), listed_stacks);
    const bool list_tells = named && listed_bytes >= bytes - bytes / 4;
    // Stacks are in vmalloc by default on x86-64, arm64, s390 and RISC-V, and seldom on 32 bits.
    constexpr uint64_t kBeyond32Bits = uint64_t{1} << 32;
    if (!list_tells && Bytes("VmallocTotal") > kBeyond32Bits && Bytes("KernelStack") <= bytes &&
        Has("KernelStack")) {
      stacks = Bytes("KernelStack");
      Note("stacks_in_vmalloc",
           fmt::format("VmallocUsed is taken to include the {} of kernel stacks, as on most 64-bit "
                       "kernels; a whole /proc/vmallocinfo would tell",
                       FormatSize(stacks)));
    }
    sheet_.Add(sheet_line::kVmalloc, Excess(bytes, stacks));
  }

  void NoteUnknownVmalloc() {
    if (!Has("VmallocUsed")) return;
    const std::string why =
        Bytes("VmallocUsed") == 0
            ? "VmallocUsed is always 0 from Linux 4.4 to 5.2"
            : fmt::format("before Linux 4.4, VmallocUsed ({}) counts mappings of devices too",
                          FormatSize(Bytes("VmallocUsed")));
    Note("vmalloc_unknown", why + ", so vmalloc's pages are unaccounted; add /proc/vmallocinfo");
  }

  void AddRareLines() {
    AddUnlessZero("secondary_page_tables", Bytes("SecPageTables"));
    AddUnlessZero("hardware_corrupted", Bytes("HardwareCorrupted"));
    AddUnlessZero("zswap", Bytes("Zswap"));
    if (Has("SReclaimable")) {
      AddUnlessZero("kernel_reclaimable", Excess(Bytes("KReclaimable"), Bytes("SReclaimable")));
    }
    // A page of the swap cache that is mapped is in AnonPages too. The others are what the LRU
    // lists hold beyond those and the page cache.
    const uint64_t on_lists =
        CappedSum(CappedSum(Bytes("Active"), Bytes("Inactive")), Bytes("Unevictable"));
    if (Has("AnonPages")) {
      AddUnlessZero(sheet_line::kSwapCache,
                    std::min(Bytes("SwapCached"),
                             Excess(on_lists, CappedSum(Bytes("AnonPages"), FileBytes()))));
    }

    uint64_t on_cpu_lists = 0;
    uint64_t zsmalloc = 0;
    for (const ZonePages& zone : account_.census.zoneinfo) {
      on_cpu_lists = CappedSum(on_cpu_lists, zone.on_cpu_lists.value_or(0));
      zsmalloc = CappedSum(zsmalloc, zone.zsmalloc.value_or(0));
    }
    AddUnlessZero(sheet_line::kPerCpuFree, CappedProduct(on_cpu_lists, account_.page_size));
    // zswap keeps its pool in zsmalloc on most kernels.
    AddUnlessZero("zsmalloc", Excess(CappedProduct(zsmalloc, account_.page_size), Bytes("Zswap")));

    // Some drivers take these from shmem or out of MemTotal, and then there is no room for them.
    AddIfThereIsRoom("gpu", CappedSum(Bytes("GPUActive"), Bytes("GPUReclaim")));
    AddIfThereIsRoom("dma_buffers", std::max(Bytes("ION_heap"), Bytes("IonTotalUsed")));
    AddIfThereIsRoom("balloon", Bytes("Balloon"));
  }

  void AddIfThereIsRoom(const char* line, uint64_t bytes) {
    const int64_t room = sheet_.unaccounted_bytes().value_or(INT64_MAX);
    if (bytes == 0) return;
    if (room > 0 && bytes - bytes / 16 <= static_cast<uint64_t>(room)) {
      sheet_.Add(line, std::min(bytes, static_cast<uint64_t>(room)));
    } else {
      Note("counters_overlap",
           fmt::format("meminfo's {} for {} do not fit beside the other lines, so they are in one "
                       "of those or outside MemTotal, and are left out",
                       FormatSize(bytes), line));
    }
  }

  void NoteDoubts() {
    std::string lacking;
    for (const char* counter : {"MemTotal", "MemFree", "Buffers", "Cached", "AnonPages", "Slab",
                                "PageTables", "VmallocUsed"}) {
      const bool in_parts =
          counter == std::string_view("Slab") && Has("SUnreclaim") && Has("SReclaimable");
      if (!Has(counter) && !in_parts) lacking.append(lacking.empty() ? "" : ", ") += counter;
    }
    if (Bytes("HugePages_Total") != 0 && !sheet_.Find(sheet_line::kHugetlb)) {
      lacking.append(lacking.empty() ? "" : ", ") += "Hugepagesize";
    }
    account_.sheet_is_whole = lacking.empty();
    if (!lacking.empty()) {
      Note("partial_meminfo", fmt::format("meminfo lacks {}, so {}", lacking,
                                          Has("MemTotal") ? "what they would count is unaccounted"
                                                          : "there is no total"));
    }
    const int64_t rest = sheet_.unaccounted_bytes().value_or(0);
    if (rest < 0) {
      Note("counters_overlap",
           fmt::format("the lines pass MemTotal by {}: the kernel counts some memory that it set "
                       "aside at boot, and its counters lag a little",
                       FormatSize(static_cast<uint64_t>(-rest))));
    }
  }

  Account& account_;
  BalanceSheet& sheet_;
};

}  // namespace

bool AllocatesTaskStacks(const CodeName& caller) {
  // Which of them the kernel names depends on what the compiler inlined.
  constexpr auto kForks = std::to_array<std::string_view>(
      {"alloc_thread_stack_node", "dup_task_struct", "copy_process", "kernel_clone", "_do_fork",
       "do_fork", "fork_idle", "create_io_thread"});
  return caller.second.empty() && IsListed(caller.first, kForks);
}

void DrawBalanceSheet(Account& account) {
  if (account.census.meminfo) SheetDrawer(account).Draw();
}

}  // namespace kmem
