#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "kmem/format/facts.h"

namespace kmem {

// Gathers the files of one snapshot, and the reasons for those that are not there. Their names and
// text are in spec/FORMAT.md.
class SnapshotFiles {
 public:
  // `root` is where /proc, /sys and /dev are found. `snapshot` must outlive this.
  SnapshotFiles(std::string root, Snapshot& snapshot)
      : root_(std::move(root)), snapshot_(&snapshot) {}

  const std::string& root() const { return root_; }
  // Gives nothing and leaves errno set.
  std::optional<std::string> Read(const std::string& path) const;
  // Valid until the next file is added.
  const std::string* Find(std::string_view name) const { return snapshot_->Find(name); }

  void Add(const char* name, std::string text);
  void Copy(const char* name, const std::string& path);
  // The first reason for a name is kept.
  void Miss(const char* name, const char* reason, std::string_view text);
  // With the reason that errno gives.
  void MissPath(const char* name, const std::string& path);
  // Adds the file `missing`.
  void Finish();

 private:
  std::string root_;
  Snapshot* snapshot_;
  std::string missing_;
};

// Appends the words with blanks between them, and a line feed.
void AppendWords(std::string& text, std::initializer_list<std::string_view> words);

}  // namespace kmem
