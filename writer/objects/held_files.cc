#include "kmem/writer/objects/held_files.h"

#include <algorithm>
#include <ctime>

#include "kmem/format/error.h"
#include "kmem/format/text.h"
#include "kmem/io/clock.h"
#include "kmem/symbolizer/elf/binary_finder.h"
#include "kmem/symbolizer/elf/object_id.h"

namespace kmem {
namespace {

constexpr size_t kMaxHeldFiles = 192;
constexpr size_t kMaxRememberedFiles = 4096;
constexpr size_t kMaxKnownRoots = 8;
constexpr uint64_t kHoldSeconds = 10;
constexpr uint64_t kSmallFileBytes = 1 << 20;
constexpr uint64_t kMaxCopiedBytes = 3 << 20;

uint64_t HoldingClockSeconds() { return ClockNs(CLOCK_MONOTONIC) / 1'000'000'000; }

bool Untouched(const struct stat& before, const struct stat& now) {
  return SameContent(before, now) && TimespecNs(before.st_ctim) == TimespecNs(now.st_ctim);
}

// A descriptor is no help against `cp new old`. Package managers rename, and never do that.
bool MayBeOverwritten(const Mapping& mapping) {
  return !mapping.path.starts_with("/usr/") && !mapping.path.starts_with("/lib");
}

}  // namespace

bool SameContent(const struct stat& before, const struct stat& now) {
  return before.st_dev == now.st_dev && before.st_ino == now.st_ino &&
         before.st_size == now.st_size && TimespecNs(before.st_mtim) == TimespecNs(now.st_mtim);
}

void HeldFiles::Hold(const Mapping& mapping) {
  EntryPtr entry = Find(mapping, false);
  const std::lock_guard lock(mutex_);
  // Mappings that never reach Identify must not pile up.
  if (awaiting_.size() >= 4 * kMaxRememberedFiles) awaiting_.clear();
  if (entry) awaiting_[{mapping.pid, mapping.start, mapping.inode}] = std::move(entry);
}

void HeldFiles::GuessRoots(const std::vector<std::string>& command) {
  const std::lock_guard lock(mutex_);
  for (std::string_view words : command) {
    for (std::string word; !(word = TakeWord(words)).empty();) {
      struct stat status {};
      if (known_roots_.size() < kMaxKnownRoots && stat(word.c_str(), &status) == 0 &&
          S_ISDIR(status.st_mode) &&
          std::count(known_roots_.begin(), known_roots_.end(), word) == 0) {
        known_roots_.push_back(word);
      }
    }
  }
}

std::string HeldFiles::Identify(const Mapping& mapping, std::optional<uint64_t> mapped_unix_ns) {
  std::unique_lock lock(mutex_);
  auto awaited = awaiting_.extract({mapping.pid, mapping.start, mapping.inode});
  EntryPtr entry = awaited ? std::move(awaited.mapped()) : nullptr;
  const bool must_open = !entry || (!entry->id && !entry->content);
  lock.unlock();
  if (must_open) entry = Find(mapping, true);
  if (!entry) return {};

  // Identify alone sets an id, so it may read one without the lock.
  if (!entry->id) {
    const std::unique_ptr<ElfFile> file = OpenEntry(entry, mapping);
    std::string id = file ? ObjectIdOf(*file) : "";
    lock.lock();
    entry->id = std::move(id);
    LetGo([this](const Entry& held) { return !IsNeeded(held); });
    lock.unlock();
  }
  // A file server's clock may be ahead of ours; then the file seems to be from the future.
  const uint64_t changed_ns = TimespecNs(entry->status.st_ctim);
  const bool is_newer = mapped_unix_ns && changed_ns > *mapped_unix_ns &&
                        changed_ns <= ClockNs(CLOCK_REALTIME) && entry->status.st_nlink != 0;
  return is_newer && !entry->through_process ? std::string() : *entry->id;
}

std::unique_ptr<ElfFile> HeldFiles::Open(const Mapping& mapping) {
  const auto if_right = [&](const EntryPtr& entry) {
    std::unique_ptr<ElfFile> file = entry ? OpenEntry(entry, mapping) : nullptr;
    return file && SameObjectId(mapping.object_id, ObjectIdOf(*file)) ? std::move(file) : nullptr;
  };
  std::unique_lock lock(mutex_);
  const auto held = std::find_if(holding_.begin(), holding_.end(), [&](const EntryPtr& entry) {
    return entry->id == mapping.object_id;
  });
  const EntryPtr entry = held == holding_.end() ? nullptr : *held;
  lock.unlock();
  std::unique_ptr<ElfFile> file = if_right(entry);
  return file ? std::move(file) : if_right(Find(mapping, true));
}

HeldFiles::EntryPtr HeldFiles::Find(const Mapping& mapping, bool search_widely) {
  if (mapping.path == "[vdso]") return FindVdso(mapping);
  if (EntryPtr entry = FindUnchanged(mapping)) return entry;
  std::unique_lock lock(mutex_);
  const std::vector<std::string> known_roots = known_roots_;
  lock.unlock();
  std::optional<MappedFile> opened = OpenMappedFile(mapping, known_roots);
  const std::pair inode(mapping.device, mapping.inode);
  if (!opened && search_widely && mapping.inode != 0 && !searched_in_vain_.contains(inode)) {
    std::string root;
    opened = OpenMappedFile(mapping, OtherRoots(mapping.device), &root);
    if (searched_in_vain_.size() >= kMaxRememberedFiles) searched_in_vain_.clear();
    if (!opened) searched_in_vain_.insert(inode);
    lock.lock();
    if (!root.empty()) known_roots_.insert(known_roots_.begin(), root);
    known_roots_.resize(std::min(known_roots_.size(), kMaxKnownRoots));
    lock.unlock();
  }
  return opened ? Adopt(mapping, std::move(*opened)) : nullptr;
}

// The short way for a file that was seen before: one stat.
HeldFiles::EntryPtr HeldFiles::FindUnchanged(const Mapping& mapping) {
  std::unique_lock lock(mutex_);
  const auto known = by_inode_.find({mapping.device, mapping.inode});
  if (known == by_inode_.end()) return nullptr;
  EntryPtr entry = known->second;
  const std::shared_ptr<const Content> content = entry->content;
  if (!content && IsNeeded(*entry)) return nullptr;
  entry->used_s = HoldingClockSeconds();
  lock.unlock();
  struct stat now {};
  if (content && content->file) {
    // An inode cannot be reused while it is open.
    const bool same = fstat(content->file->fd(), &now) == 0 && SameContent(entry->status, now);
    return same ? entry : nullptr;
  }
  return stat(mapping.path.c_str(), &now) == 0 && Untouched(entry->status, now) ? entry : nullptr;
}

HeldFiles::EntryPtr HeldFiles::FindVdso(const Mapping& mapping) {
  const std::lock_guard lock(mutex_);
  EntryPtr& entry = vdsos_[mapping.start > UINT32_MAX];
  if (entry) return entry;
  if (std::string bytes = ReadVdso(mapping); !bytes.empty()) {
    entry = std::make_shared<Entry>();
    entry->content = std::make_shared<Content>(Content{.bytes = std::move(bytes)});
  }
  return entry;
}

HeldFiles::EntryPtr HeldFiles::Adopt(const Mapping& mapping, MappedFile opened) {
  const std::lock_guard lock(mutex_);
  if (by_inode_.size() >= kMaxRememberedFiles) {
    std::erase_if(by_inode_, [](const auto& known) { return !known.second->content; });
  }
  EntryPtr unlisted;
  EntryPtr& entry = mapping.inode == 0 ? unlisted : by_inode_[{mapping.device, mapping.inode}];
  if (!entry || !Untouched(entry->status, opened.status)) {
    entry = std::make_shared<Entry>(Entry{opened.status, opened.through_process});
  }
  entry->used_s = HoldingClockSeconds();
  if (entry->content || !IsNeeded(*entry)) return entry;

  auto content = std::make_shared<Content>();
  const uint64_t size = opened.file.size();
  if (MayBeOverwritten(mapping) && size <= kSmallFileBytes &&
      copied_bytes_ + size <= kMaxCopiedBytes) {
    content->bytes = opened.file.Read(0, size);
    copied_bytes_ += content->bytes.size();
  } else {
    content->file = std::move(opened.file);
  }
  if (holding_.size() >= kMaxHeldFiles) {
    const Entry* oldest =
        std::min_element(holding_.begin(), holding_.end(), [](const auto& a, const auto& b) {
          return a->used_s < b->used_s;
        })->get();
    LetGo([oldest](const Entry& held) { return &held == oldest; });
  }
  entry->content = std::move(content);
  holding_.push_back(entry);
  return entry;
}

std::unique_ptr<ElfFile> HeldFiles::OpenEntry(const EntryPtr& entry, const Mapping& mapping) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Content> content = entry->content;
  lock.unlock();
  if (!content) return nullptr;
  try {
    if (!content->file) return std::make_unique<ElfFile>(content->bytes, mapping.path);
    struct stat now {};
    if (fstat(content->file->fd(), &now) != 0 || !SameContent(entry->status, now)) return nullptr;
    return std::make_unique<ElfFile>(DuplicateFile(*content->file));
  } catch (const Error&) {
    return nullptr;  // Generated code and foreign formats are mapped as code too.
  }
}

bool HeldFiles::IsNeeded(const Entry& entry) const {
  return !entry.id || (!entry.id->empty() && !released_.contains(*entry.id));
}

template <typename Predicate>
void HeldFiles::LetGo(Predicate unwanted) {
  std::erase_if(holding_, [&](const EntryPtr& entry) {
    if (!unwanted(*entry)) return false;
    copied_bytes_ -= entry->content->bytes.size();
    entry->content.reset();
    return true;
  });
}

void HeldFiles::Release(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (released_.insert(id).second) LetGo([&id](const Entry& held) { return held.id == id; });
}

void HeldFiles::NeedAllAgain() {
  const std::lock_guard lock(mutex_);
  released_.clear();
}

void HeldFiles::ReleaseIdle() {
  const uint64_t now_s = HoldingClockSeconds();
  const std::lock_guard lock(mutex_);
  LetGo([now_s](const Entry& held) { return held.used_s + kHoldSeconds < now_s; });
}

}  // namespace kmem
