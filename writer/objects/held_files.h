#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "kmem/symbolizer/elf/elf_file.h"
#include "kmem/writer/objects/process_files.h"

namespace kmem {

// Keeps the files that processes of this machine map within reach, from the moment that the kernel
// reports a mapping until it is known whether the capture needs them. Descriptors and memory are
// bounded: a file that was let go is opened again through a process that still maps it.
//
// Hold may be called from any thread, and the rest from one other.
class HeldFiles {
 public:
  void Hold(const Mapping& mapping);

  // A process in a chroot can be gone before its mapping is reported. Its root may still be among
  // the directories that the recorded command names; device and inode tell whether it is.
  void GuessRoots(const std::vector<std::string>& command);

  // The ObjectInfo::id of the mapped file; empty if it is gone, or is no ELF file.
  // `mapped_unix_ns` exposes a file that was written anew after the process had mapped it.
  std::string Identify(const Mapping& mapping, std::optional<uint64_t> mapped_unix_ns);
  // The file with the mapping's object_id, or null.
  std::unique_ptr<ElfFile> Open(const Mapping& mapping);

  // Files with this id need not be held, until NeedAllAgain.
  void Release(const std::string& id);
  void NeedAllAgain();
  // Lets go of files that were mapped long ago, since an open file keeps its filesystem busy.
  void ReleaseIdle();

 private:
  // An open file, or the bytes of a small one.
  struct Content {
    std::optional<InputFile> file;
    std::string bytes;
  };
  // One version of one inode.
  struct Entry {
    struct stat status {};
    bool through_process = false;
    std::optional<std::string> id;
    std::shared_ptr<const Content> content;  // Null unless the entry is in holding_.
    uint64_t used_s = 0;
  };
  using EntryPtr = std::shared_ptr<Entry>;

  EntryPtr Find(const Mapping& mapping, bool search_widely);
  EntryPtr FindUnchanged(const Mapping& mapping);
  EntryPtr FindVdso(const Mapping& mapping);
  EntryPtr Adopt(const Mapping& mapping, MappedFile opened);
  std::unique_ptr<ElfFile> OpenEntry(const EntryPtr& entry, const Mapping& mapping);
  // These need the lock.
  bool IsNeeded(const Entry& entry) const;
  template <typename Predicate>
  void LetGo(Predicate unwanted);

  std::mutex mutex_;
  std::map<std::pair<uint64_t, uint64_t>, EntryPtr> by_inode_;
  // From Hold to Identify, by pid, start and inode: an inode may have been reused meanwhile.
  std::map<std::tuple<int32_t, uint64_t, uint64_t>, EntryPtr> awaiting_;
  std::deque<EntryPtr> holding_;
  std::map<bool, EntryPtr> vdsos_;  // By whether the process is a 64-bit one.
  std::set<std::string> released_;
  std::vector<std::string> known_roots_;
  std::set<std::pair<uint64_t, uint64_t>> searched_in_vain_;
  size_t copied_bytes_ = 0;
};

// Whether the file still has the content that it had at `before`, as far as stat can tell.
bool SameContent(const struct stat& before, const struct stat& now);

}  // namespace kmem
