#include "kmem/reader/tar_index.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>

#include "kmem/format/error.h"
#include "kmem/format/limits.h"

namespace kmem {
namespace {

constexpr size_t kTarBlock = 512;
constexpr size_t kTarMagicOffset = 257;
constexpr std::string_view kTarMagic = "ustar";

// Feeds libarchive the headers from an offset on, and lets it skip the content unread.
struct TarSource {
  const InputFile& file;
  uint64_t offset;
  std::array<char, 2 * kTarBlock> buffer{};

  static la_ssize_t Read(archive* /*reader*/, void* self, const void** bytes) {
    auto& source = *static_cast<TarSource*>(self);
    *bytes = source.buffer.data();
    try {
      const size_t count = source.file.ReadAt(source.offset, source.buffer);
      source.offset += count;
      return static_cast<la_ssize_t>(count);
    } catch (const Error&) {
      return -1;
    }
  }

  static la_int64_t Skip(archive* /*reader*/, void* self, la_int64_t request) {
    auto& source = *static_cast<TarSource*>(self);
    const uint64_t count =
        std::min(static_cast<uint64_t>(request), source.file.size() - source.offset);
    source.offset += count;
    return static_cast<la_int64_t>(count);
  }
};

// Adds entries from `start` until a header is bad, and returns where to look for the next one.
uint64_t IndexTarRun(const InputFile& file, uint64_t start, std::vector<TarEntry>& entries) {
  TarSource source{file, start};
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  if (!reader) throw std::bad_alloc();
  archive_read_support_format_tar(reader.get());
  uint64_t resume = start + 1;
  if (archive_read_open2(reader.get(), &source, nullptr, TarSource::Read, TarSource::Skip,
                         nullptr) != ARCHIVE_OK) {
    return resume;
  }
  for (archive_entry* entry = nullptr;;) {
    const int status = archive_read_next_header(reader.get(), &entry);
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) return resume;
    // Not from the end of the content: bytes may have gone missing from it.
    resume = start + static_cast<uint64_t>(archive_filter_bytes(reader.get(), 0));
    const char* path = archive_entry_pathname(entry);
    if (path == nullptr || archive_entry_filetype(entry) != AE_IFREG) continue;
    if (entries.size() > limits::kMembers) {
      throw Error(fmt::format("{}: passes the limit of {} members; it is probably no capture",
                              file.name(), limits::kMembers));
    }
    constexpr size_t kLongestName = 255;
    const std::string_view name = path;
    entries.push_back({std::string(name.substr(name.rfind('/') + 1, kLongestName)), resume,
                       static_cast<uint64_t>(archive_entry_size(entry))});
  }
}

}  // namespace

uint64_t FindTarHeader(const InputFile& file, uint64_t from, uint64_t until) {
  constexpr size_t kWindow = 8192;
  for (; from < until; from += kWindow) {
    const std::string window = file.Read(from + kTarMagicOffset, kWindow + kTarMagic.size() - 1);
    if (const size_t at = window.find(kTarMagic); at != std::string::npos) {
      return std::min(from + at, until);
    }
  }
  return until;
}

std::vector<TarEntry> IndexTar(const InputFile& file) {
  std::vector<TarEntry> entries;
  for (uint64_t at = 0; at < file.size();) {
    at = FindTarHeader(file, IndexTarRun(file, at, entries), file.size());
  }
  return entries;
}

}  // namespace kmem
