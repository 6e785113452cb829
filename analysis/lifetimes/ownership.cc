#include "kmem/analysis/lifetimes/ownership.h"

#include <algorithm>
#include <array>

#include "kmem/format/text.h"

namespace kmem {
namespace {

// These name the function that asks for the memory, and not the fault or system call above it:
// a driver's own handler is below those too, and what it allocates can leak.
constexpr std::array kAskForProcess = {
    // Anonymous pages.
    "handle_mm_fault", "handle_pte_fault", "do_pte_missing", "do_anonymous_page", "do_fault",
    "do_cow_fault", "do_wp_page", "wp_page_copy", "do_huge_pmd_*", "folio_prealloc",
    "alloc_anon_folio", "vma_alloc_anon_folio_pmd", "vma_alloc_zeroed_movable_folio",
    "alloc_zeroed_user_highpage*", "collapse_huge_page", "alloc_charge_*", "khugepaged*",
    "copy_p??_range", "copy_page_range", "copy_present_p*", "do_swap_page", "read_swap_cache_async",
    "swap_cache_alloc_folio", "alloc_migration_target",
    // Page tables and mappings.
    "p??_alloc", "p??_alloc_one", "p??_fragment_alloc", "page_table_alloc", "crst_table_alloc",
    "ptlock_alloc", "vm_area_alloc", "vm_area_dup", "anon_vma_*", "mmap_region", "do_brk_flags",
    // Tasks.
    "kernel_clone", "do_fork", "copy_process", "dup_task_struct", "alloc_thread_stack_node",
    "alloc_pid", "dup_mm*", "mm_alloc", "mm_init", "copy_mm", "copy_signal", "copy_sighand",
    "copy_fs_struct", "dup_fd", "alloc_fdtable",
    // Files in memory.
    "shmem_*"};

constexpr std::array kAskForReclaimable = {"filemap_*",
                                           "page_cache_*",
                                           "pagecache_*",
                                           "do_read_cache_*",
                                           "add_to_page_cache*",
                                           "generic_file_buffered_read*",
                                           "do_generic_file_read",
                                           "grab_cache_page*",
                                           "find_or_create_page",
                                           "alloc_buffer_head",
                                           "d_alloc",
                                           "alloc_inode",
                                           "*_alloc_inode",
                                           "inode_init_always*",
                                           "security_inode_alloc",
                                           "lsm_inode_alloc"};

// No disk stands behind what these make, so it cannot be dropped.
constexpr std::array kPinForProcess = {"d_alloc_pseudo", "alloc_file_pseudo*", "new_inode_pseudo",
                                       "sock_alloc",     "create_pipe_files",  "shmem_*",
                                       "ramfs_*",        "simple_write_begin"};
constexpr std::array kPinForOwner = {"debugfs_create_*", "tracefs_create_*", "securityfs_create_*"};

bool HasPatternFor(const auto& patterns, std::string_view name) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [name](const char* pattern) { return GlobMatch(pattern, name); });
}

// kallsyms lists code that tracers make as if it were in modules.
bool IsTracersCode(std::string_view module) {
  return module == "bpf" || module.starts_with("__builtin__");
}

}  // namespace

void OwnerFinder::AddFrame(SiteId id) {
  const Site& site = catalog_.site(id);
  const std::string_view module = site.Module().value_or("");
  if (id == SiteId::kUnknown || IsTracersCode(module)) return;
  sites_.push_back(id);
  frames_.push_back({site.location.symbol, module, site.role});
}

Ownership OwnerFinder::Find(SiteId call_site, std::span<const uint64_t> kernel_stack,
                            uint64_t time_ns) {
  sites_.clear();
  frames_.clear();
  AddFrame(call_site);  // Some unwinders skip it.
  for (const uint64_t address : kernel_stack) {
    AddFrame(catalog_.KernelSite(address, time_ns, Names::Use::kReturnAddress));
  }
  const std::optional<size_t> owner = rule_.FindOwner(frames_);
  // A frame with no name may be an allocator's.
  const bool is_known =
      owner && !(frames_[*owner].function.empty() && frames_[*owner].module.empty());
  return {is_known ? sites_[*owner] : call_site, UseOfFrames()};
}

const OwnerFinder::FrameUse& OwnerFinder::UseOfFrame(size_t frame) {
  std::optional<FrameUse>& use = uses_[sites_[frame]];
  if (use) return *use;
  use.emplace();
  const std::string_view name = BareFunctionName(frames_[frame].function);
  if (HasPatternFor(kAskForReclaimable, name)) use->of_its_request = MemoryUse::kReclaimable;
  if (HasPatternFor(kAskForProcess, name) && frames_[frame].module.empty()) {
    use->of_its_request = MemoryUse::kProcess;
  }
  if (HasPatternFor(kPinForProcess, name)) use->of_cache_entry = MemoryUse::kProcess;
  if (HasPatternFor(kPinForOwner, name)) use->of_cache_entry = MemoryUse::kPinned;
  return *use;
}

MemoryUse OwnerFinder::UseOfFrames() {
  MemoryUse use = MemoryUse::kOwn;
  size_t frame = 0;
  for (; frame < frames_.size(); ++frame) {
    use = UseOfFrame(frame).of_its_request.value_or(use);
    if (frames_[frame].role == FunctionRole::kOrdinary) break;
  }
  if (use != MemoryUse::kReclaimable) return use;
  for (; frame < frames_.size() && frames_[frame].module.empty(); ++frame) {
    if (const std::optional<MemoryUse> pinned = UseOfFrame(frame).of_cache_entry) return *pinned;
  }
  return use;
}

}  // namespace kmem
