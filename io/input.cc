#include "kmem/io/input.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <vector>

#include "kmem/io/file.h"
#include "kmem/io/shell_session.h"
#include "kmem/io/text_encoding.h"

namespace kmem {
namespace {

constexpr size_t kCopyBytes = size_t{1} << 16;

InputFile Spool(int fd, const std::string& name) {
  UniqueFd copy = MakeTemporaryFile();
  std::vector<char> buffer(kCopyBytes);
  while (const ssize_t count = read(fd, buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) throw SystemError(name, errno);
    if (count > 0) {
      WriteAll(copy.get(), {buffer.data(), static_cast<size_t>(count)}, TemporaryCopyName(name));
    }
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
  if (S_ISDIR(status.st_mode)) {
    const bool from_perf = faccessat(fd.get(), "data", F_OK, 0) == 0;  // --threads or --kcore
    throw Error(name + ": is a directory; name a file" + (from_perf ? ", such as its `data`" : ""));
  }
  if (isatty(fd.get()) != 0) throw Error(name + ": is a terminal; name a file, or pipe one in");
  // Files of /proc state no size.
  if (S_ISREG(status.st_mode) && status.st_size > 0) return {std::move(fd), name};
  // /dev/zero and its like never end.
  if (S_ISCHR(status.st_mode)) return InputFile::FromBytes({}, name);
  return Spool(fd.get(), name);
}

}  // namespace

Input OpenInput(const std::string& path) {
  Input input = Unpack(OpenSeekable(path));
  input.file = AsUtf8(std::move(input.file));
  return input;
}

std::string ReadTextInput(const std::string& path) {
  const Input input = OpenInput(path);
  if (input.damage) throw Error(input.damage->message);
  std::string text = input.file.Read(0, input.file.size());
  BlankShellSession(text);
  return text;
}

}  // namespace kmem
