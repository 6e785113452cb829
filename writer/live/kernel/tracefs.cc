#include "kmem/writer/live/kernel/tracefs.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <thread>

#include "kmem/format/error.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

constexpr const char* kTracefsMountPoint = "/sys/kernel/tracing";

UniqueFd OpenTracefsDirectory(int parent, const std::string& path) {
  return UniqueFd(openat(parent, path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

std::vector<std::string> TracefsCandidates() {
  std::vector<std::string> paths = {kTracefsMountPoint};
  const std::string mounts = TryReadFile("/proc/mounts").value_or("");
  for (const std::string_view wanted : {"tracefs", "debugfs"}) {
    LineReader lines(mounts);
    while (auto line = lines.Next()) {
      TakeWord(*line);
      const std::string path(TakeWord(*line));
      if (TakeWord(*line) != wanted) continue;
      paths.push_back(wanted == "debugfs" ? path + "/tracing" : path);
    }
  }
  return paths;
}

// Mounts in a namespace that only a short-lived thread enters. The descriptor keeps the
// filesystem alive after that namespace is gone.
UniqueFd MountTracefsPrivately(int& error_number) {
  UniqueFd directory;
  std::thread([&] {
    if (unshare(CLONE_NEWNS) == 0 &&
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0) {
      // Any directory will do as a mount point, and /proc is one that we need anyway.
      if (mount("tracefs", "/proc", "tracefs", 0, nullptr) == 0) {
        directory = OpenTracefsDirectory(AT_FDCWD, "/proc");
      } else if (errno == ENODEV && mount("debugfs", "/proc", "debugfs", 0, nullptr) == 0) {
        directory = OpenTracefsDirectory(AT_FDCWD, "/proc/tracing");  // Before Linux 4.1.
      }
    }
    error_number = errno;
  }).join();
  return directory;
}

Error TracefsError(const std::string& path, int error_number) {
  if (error_number != EACCES && error_number != EPERM) return SystemError(path, error_number);
  const std::string lockdown = TryReadFile("/sys/kernel/security/lockdown").value_or("");
  if (lockdown.find("[confidentiality]") != std::string::npos) {
    return SystemError(path, error_number,
                       "kernel lockdown closes tracefs: boot with lockdown=integrity");
  }
  return SystemError(path, error_number,
                     geteuid() == 0 ? "a container or security policy forbids tracing: run on the "
                                      "host, or with CAP_SYS_ADMIN"
                                    : "tracing needs root: run with sudo");
}

bool WriteTracefsFile(int directory, const std::string& path, int flags, std::string_view text) {
  const int fd = openat(directory, path.c_str(), O_WRONLY | O_CLOEXEC | flags);
  if (fd < 0) return false;
  ssize_t written = 0;
  do {
    written = write(fd, text.data(), text.size());
    if (written > 0) text.remove_prefix(static_cast<size_t>(written));
  } while ((written > 0 && !text.empty()) || (written < 0 && errno == EINTR));
  const int error_number = errno;
  close(fd);
  errno = error_number;
  return text.empty();
}

}  // namespace

Tracefs::Tracefs(UniqueFd fd, std::string name)
    : fd_(std::make_shared<const UniqueFd>(std::move(fd))), name_(std::move(name)) {}

Tracefs Tracefs::Find() {
  std::optional<std::string> refused;
  for (const std::string& path : TracefsCandidates()) {
    UniqueFd directory = OpenTracefsDirectory(AT_FDCWD, path);
    if (directory && OpenTracefsDirectory(directory.get(), "events")) {
      return {std::move(directory), path};
    }
    if (!refused && (errno == EACCES || errno == EPERM)) refused = path;
  }
  if (refused) throw TracefsError(*refused, EACCES);

  int error_number = 0;
  UniqueFd directory = MountTracefsPrivately(error_number);
  if (directory && OpenTracefsDirectory(directory.get(), "events")) {
    return {std::move(directory), "tracefs"};
  }
  if (directory || error_number == ENODEV || error_number == ENOENT) {
    throw Error(
        "tracefs: this kernel has no trace events; build it with CONFIG_FTRACE=y and "
        "CONFIG_ENABLE_DEFAULT_TRACERS=y");
  }
  if (error_number == EPERM || error_number == EACCES) {
    throw TracefsError("tracefs is not mounted, and mounting it failed", error_number);
  }
  throw SystemError("tracefs is not mounted, and mounting it failed", error_number,
                    fmt::format("run `mount -t tracefs tracefs {}`", kTracefsMountPoint));
}

Tracefs Tracefs::At(const std::string& path) {
  UniqueFd directory = OpenTracefsDirectory(AT_FDCWD, path);
  if (!directory) throw TracefsError(path, errno);
  return {std::move(directory), path};
}

Tracefs Tracefs::Subdirectory(const std::string& path) const {
  return {Open(path, O_RDONLY | O_DIRECTORY), name_ + "/" + path};
}

bool Tracefs::HasEvent(std::string_view event) const { return Exists(EventPath(event, "format")); }

std::vector<std::string> Tracefs::Systems() const {
  std::vector<std::string> systems = List("events");
  std::erase_if(systems, [&](const std::string& name) { return !Exists("events/" + name + "/"); });
  return systems;
}

std::vector<std::string> Tracefs::Events(std::string_view system) const {
  std::vector<std::string> events;
  for (const std::string& name : List(fmt::format("events/{}", system))) {
    std::string event = fmt::format("{}:{}", system, name);
    if (HasEvent(event)) events.push_back(std::move(event));
  }
  return events;
}

std::string Tracefs::EventFormat(std::string_view event) const {
  return Read(EventPath(event, "format"));
}

bool Tracefs::Exists(const std::string& path) const {
  struct stat status {};
  return fstatat(fd(), path.c_str(), &status, 0) == 0;
}

std::vector<std::string> Tracefs::List(const std::string& path) const {
  return TryListDirectory(path, fd()).value_or(std::vector<std::string>{});
}

UniqueFd Tracefs::Open(const std::string& path, int flags) const {
  UniqueFd file(openat(fd(), path.c_str(), flags | O_CLOEXEC));
  if (file) return file;
  const int error_number = errno;
  throw TracefsError(name_ + "/" + path, error_number);
}

std::string Tracefs::Read(const std::string& path) const {
  std::optional<std::string> text = TryRead(path);
  if (text) return std::move(*text);
  const int error_number = errno;
  throw TracefsError(name_ + "/" + path, error_number);
}

void Tracefs::Write(const std::string& path, std::string_view text) const {
  if (TryWrite(path, text)) return;
  const int error_number = errno;
  throw TracefsError(name_ + "/" + path, error_number);
}

std::optional<std::string> Tracefs::TryRead(const std::string& path) const {
  const UniqueFd file(openat(fd(), path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string text;
  std::array<char, 16384> block{};
  while (true) {
    const ssize_t count = read(file.get(), block.data(), block.size());
    if (count == 0) return text;
    if (count > 0) text.append(block.data(), static_cast<size_t>(count));
    if (count < 0 && errno != EINTR) return std::nullopt;
  }
}

bool Tracefs::TryWrite(const std::string& path, std::string_view text) const {
  return WriteTracefsFile(fd(), path, O_TRUNC, text);
}

bool Tracefs::TryAppend(const std::string& path, std::string_view text) const {
  return WriteTracefsFile(fd(), path, O_APPEND, text);
}

std::string EventPath(std::string_view event, std::string_view file) {
  std::string path = fmt::format("events/{}/{}", event, file);
  std::replace(path.begin(), path.end(), ':', '/');
  return path;
}

}  // namespace kmem
