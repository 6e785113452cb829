#include "kmem/io/bundle.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/io/text_encoding.h"

namespace kmem {
namespace {

constexpr size_t kBundleStepBytes = size_t{1} << 16;

bool IsKernelFileSystem(const std::string& folder) {
  constexpr std::array<uint32_t, 6> kTypes = {PROC_SUPER_MAGIC, SYSFS_MAGIC,
                                              DEBUGFS_MAGIC,    CGROUP2_SUPER_MAGIC,
                                              TRACEFS_MAGIC,    CGROUP_SUPER_MAGIC};
  struct statfs status {};
  return statfs(folder.c_str(), &status) == 0 &&
         std::count(kTypes.begin(), kTypes.end(), static_cast<uint32_t>(status.f_type)) != 0;
}

// Both `root` and `below` are empty or end with a slash.
void WalkFolder(const std::string& root, const std::string& below, const BundleVisitor& visit) {
  std::vector<std::string> names =
      TryListDirectory(root + below).value_or(std::vector<std::string>());
  std::sort(names.begin(), names.end(), [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  const bool is_live = IsKernelFileSystem(root + below);
  for (const std::string& name : names) {
    const std::string path = below + name;
    struct stat status {};
    if (lstat((root + path).c_str(), &status) != 0) continue;
    if (S_ISREG(status.st_mode)) {
      visit({path, is_live, [&] { return OpenInput(root + path); }});
    } else if (S_ISDIR(status.st_mode) && !(is_live && ParseDecimal(name))) {  // No process's.
      WalkFolder(root, path + "/", visit);
    }
  }
}

}  // namespace

void ForEachFileInFolder(const std::string& folder, const BundleVisitor& visit) {
  WalkFolder(folder.ends_with('/') ? folder : folder + "/", "", visit);
}

std::optional<Notice> ForEachFileInArchive(const InputFile& file, const BundleVisitor& visit) {
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  if (!reader) throw std::bad_alloc();
  archive_read_support_format_tar(reader.get());
#ifdef KMEM_STATIC
  // libarchive's zip reader needs a library of ciphers, for which a small board has no room.
  if (file.Read(0, 2) == "PK") throw Error(file.name() + ": is packed with zip; unpack it first");
#else
  archive_read_support_format_zip(reader.get());
#endif
  lseek(file.fd(), 0, SEEK_SET);
  int status = archive_read_open_fd(reader.get(), file.fd(), kBundleStepBytes);

  const uint64_t limit = limits::kUnpackedBytes + limits::kUnpackedRatio * file.size();
  uint64_t unpacked = 0;
  bool whole = true;
  const auto open = [&](const std::string& name) {
    UniqueFd copy = MakeTemporaryFile();
    std::vector<char> buffer(kBundleStepBytes);
    la_ssize_t count = 0;
    while (unpacked <= limit &&
           (count = archive_read_data(reader.get(), buffer.data(), buffer.size())) > 0) {
      unpacked += static_cast<uint64_t>(count);
      WriteAll(copy.get(), {buffer.data(), static_cast<size_t>(count)}, TemporaryCopyName(name));
    }
    whole = whole && count == 0;
    Input input = Unpack(InputFile(std::move(copy), name));
    input.file = AsUtf8(std::move(input.file));
    return input;
  };
  while (status == ARCHIVE_OK || status == ARCHIVE_WARN) {
    archive_entry* entry = nullptr;
    status = archive_read_next_header(reader.get(), &entry);
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) break;
    const char* path = archive_entry_pathname(entry);
    if (path == nullptr || archive_entry_filetype(entry) != AE_IFREG) continue;
    visit({path, false, [&] { return open(file.name() + "/" + path); }});
    if (unpacked > limit) {
      throw Error(fmt::format("{}: expands past the limit of {}; if that is right, unpack it first",
                              file.name(), FormatSize(limit)));
    }
  }
  if (whole && status == ARCHIVE_EOF) return std::nullopt;
  return Notice{"input_damaged", file.name() +
                                     ": the archive is cut or damaged, and files of it may be "
                                     "missing or wrong; copy it again"};
}

}  // namespace kmem
