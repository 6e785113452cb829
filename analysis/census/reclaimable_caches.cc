// slabinfo does not say which caches have SLAB_RECLAIM_ACCOUNT, so these are known by name.
#include <algorithm>
#include <array>

#include "kmem/analysis/census/account.h"
#include "kmem/format/text.h"

namespace kmem {

std::optional<bool> IsReclaimableCache(std::string_view name) {
  // The inodes of these file systems have no backing store, and so cannot be dropped.
  constexpr std::array kPinnedInodes = {
      "shmem_inode_cache", "mqueue_inode_cache", "hugetlbfs_inode_cache",
      "pipe_inode*",       "*fsnotify*",         "*inotify*",
      "*jbd2_inode"};
  constexpr std::array kReclaimable = {
      "kmalloc-rcl-*",    "dentry",           "dentry_cache",
      "*inode_cache",     "*_inode",          "*_icache",
      "buffer_head",      "radix_tree_node",  "dquot",
      "mbcache",          "xfs_buf",          "xfs_ili",
      "*extent_status",   "ext4_groupinfo_*", "jffs2_i",
      "ubifs_inode_slab", "f2fs_extent_*",    "btrfs_extent_buffer"};
  constexpr std::array kUnreclaimable = {"kmalloc-*",
                                         "dma-kmalloc-*",
                                         "size-*",
                                         "task_struct",
                                         "vm_area_struct",
                                         "mm_struct",
                                         "anon_vma*",
                                         "filp",
                                         "files_cache",
                                         "cred*",
                                         "pid",
                                         "pid_*",
                                         "signal_cache",
                                         "sighand_cache",
                                         "kernfs_*",
                                         "sysfs_dir_cache",
                                         "skbuff_*",
                                         "TCP*",
                                         "UDP*",
                                         "UNIX*",
                                         "RAW*",
                                         "*sock_TCP*",
                                         "nf_conntrack*",
                                         "ip*_dst_cache",
                                         "names_cache",
                                         "maple_node",
                                         "vmap_area",
                                         "bio-*",
                                         "biovec-*",
                                         "Acpi-*",
                                         "kmem_cache*",
                                         "pgtable-*",
                                         "thread_stack",
                                         "mnt_cache",
                                         "net_namespace",
                                         "eventpoll_*",
                                         "kmemleak_*",
                                         "page->ptl",
                                         "task_delay_info",
                                         "sigqueue"};
  // Before 5.9 a cgroup had copies of the caches, such as "dentry(123:a.service)".
  name = name.substr(0, name.find('('));
  const auto among = [name](const auto& patterns) {
    return std::any_of(patterns.begin(), patterns.end(),
                       [name](const char* pattern) { return GlobMatch(pattern, name); });
  };
  if (among(kPinnedInodes)) return false;
  if (among(kReclaimable)) return true;
  return among(kUnreclaimable) ? std::optional(false) : std::nullopt;
}

}  // namespace kmem
