#include "kmem/io/input.h"

#include <archive.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>
#include <memory>
#include <vector>

#include "kmem/format/bytes.h"
#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/io/utf16.h"

namespace kmem {
namespace {

constexpr size_t kCopyBytes = size_t{1} << 16;

std::string CopyName(const std::string& name) { return "the copy of " + name + " in $TMPDIR"; }

InputFile Spool(int fd, const std::string& name) {
  UniqueFd copy = MakeTemporaryFile();
  std::vector<char> buffer(kCopyBytes);
  while (const ssize_t count = read(fd, buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) throw SystemError(name, errno);
    if (count > 0)
      WriteAll(copy.get(), {buffer.data(), static_cast<size_t>(count)}, CopyName(name));
  }
  return {std::move(copy), name};
}

InputFile OpenSeekable(const std::string& path) {
  const bool standard = path == "-";
  const std::string name = standard ? "standard input" : path;
  UniqueFd fd(standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                       : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!fd || fstat(fd.get(), &status) != 0) {
    throw SystemError(
        name, errno,
        errno == EACCES ? "read it as its owner, or have its mode changed" : "check the path");
  }
  if (S_ISDIR(status.st_mode)) throw Error(name + ": is a directory; name a file");
  if (isatty(fd.get()) != 0) throw Error(name + ": is a terminal; name a file, or pipe one in");
  // Files of /proc state no size.
  if (S_ISREG(status.st_mode) && status.st_size > 0) return {std::move(fd), name};
  // /dev/zero and its like never end.
  if (S_ISCHR(status.st_mode)) return InputFile::FromBytes({}, name);
  return Spool(fd.get(), name);
}

bool IsCompressed(const InputFile& file) {
  const std::string start = file.Read(0, 6);
  // pzstd starts with a skippable frame.
  return start.starts_with("\x1f\x8b\x08") || start.starts_with("\xfd\x37\x7a\x58\x5a") ||
         start.starts_with("\x28\xb5\x2f\xfd") || start.starts_with("\x50\x2a\x4d\x18");
}

}  // namespace

Input Unpack(InputFile file) {
  if (!IsCompressed(file)) return {std::move(file), std::nullopt};

  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  if (!reader) throw std::bad_alloc();
  archive_read_support_filter_gzip(reader.get());
  archive_read_support_filter_xz(reader.get());
  archive_read_support_filter_zstd(reader.get());
  archive_read_support_format_raw(reader.get());
  archive_read_support_format_empty(reader.get());
  lseek(file.fd(), 0, SEEK_SET);
  archive_entry* entry = nullptr;
  la_ssize_t status = archive_read_open_fd(reader.get(), file.fd(), kCopyBytes);
  if (status == ARCHIVE_OK) status = archive_read_next_header(reader.get(), &entry);

  UniqueFd copy = MakeTemporaryFile();
  const uint64_t limit = limits::kUnpackedBytes + limits::kUnpackedRatio * file.size();
  uint64_t size = 0;
  std::vector<char> buffer(kCopyBytes);
  for (bool more = status == ARCHIVE_OK; more; more = status > 0) {
    status = archive_read_data(reader.get(), buffer.data(), buffer.size());
    const size_t count = status > 0 ? static_cast<size_t>(status) : 0;
    if ((size += count) > limit) {
      throw Error(fmt::format("{}: expands past the limit of {}; if that is right, unpack it first",
                              file.name(), FormatSize(limit)));
    }
    WriteAll(copy.get(), {buffer.data(), count}, CopyName(file.name()));
  }
  Input input{InputFile(std::move(copy), file.name()), std::nullopt};
  if (status >= 0) return input;
  const std::string message =
      fmt::format("{}: its compression is cut or damaged after {}; copy the file again",
                  file.name(), FormatSize(size));
  if (size == 0) throw Error(message);
  input.damage = Notice{"input_damaged", message};
  return input;
}

Input OpenInput(const std::string& path) { return Unpack(OpenSeekable(path)); }

std::string ReadTextInput(const std::string& path) {
  const Input input = OpenInput(path);
  if (input.damage) throw Error(input.damage->message);
  std::string text = input.file.Read(0, input.file.size());
  if (const auto order = Utf16Order(text)) return Utf16ToUtf8(text, *order);
  return text;
}

}  // namespace kmem
