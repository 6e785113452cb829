#include "kmem/writer/live/census/snapshot_files.h"

#include <cerrno>

#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {

std::optional<std::string> SnapshotFiles::Read(const std::string& path) const {
  return TryReadFile(root_ + path);
}

void SnapshotFiles::Add(const char* name, std::string text) {
  // Only a few files can grow so large, and together they must stay within the format's limit.
  if (text.size() > limits::kDescriptionBytes / 3) {
    Miss(name, "skipped", "it has " + FormatSize(text.size()) + "; save a copy, and import that");
  } else {
    snapshot_->files.emplace_back(name, std::move(text));
  }
}

void SnapshotFiles::Copy(const char* name, const std::string& path) {
  if (std::optional<std::string> text = Read(path)) {
    Add(name, std::move(*text));
  } else {
    MissPath(name, path);
  }
}

void SnapshotFiles::Miss(const char* name, const char* reason, std::string_view text) {
  LineReader lines(missing_);
  while (auto line = lines.Next()) {
    if (TakeWord(*line) == name) return;
  }
  AppendWords(missing_, {name, reason, text});
}

void SnapshotFiles::MissPath(const char* name, const std::string& path) {
  const int error = errno;
  const char* reason = error == ENOENT ? "absent" : "failed";
  if (error == EACCES || error == EPERM) reason = "denied";
  Miss(name, reason, SystemError(path, error).what());
}

void SnapshotFiles::Finish() { Add("missing", std::move(missing_)); }

void AppendWords(std::string& text, std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) text.append(word).push_back(' ');
  text.back() = '\n';
}

}  // namespace kmem
