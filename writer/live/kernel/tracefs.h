#pragma once

#include <fcntl.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/io/unique_fd.h"

namespace kmem {

// A directory of the tracing filesystem: its top, or an instance. Paths are relative to it, and
// events are named "kmem:kmalloc". Copies share one descriptor, which no child inherits.
class Tracefs {
 public:
  // The mounted tracefs (or debugfs's `tracing`), or else a mount that no other process can see.
  // Throws Error that names the missing right or kernel option, and the remedy.
  static Tracefs Find();
  // Any directory that is laid out like tracefs.
  static Tracefs At(const std::string& path);

  const std::string& name() const { return name_; }  // For messages: it may not be a real path.
  int fd() const { return fd_->get(); }
  Tracefs Subdirectory(const std::string& path) const;

  bool HasEvent(std::string_view event) const;
  std::vector<std::string> Systems() const;                        // Sorted.
  std::vector<std::string> Events(std::string_view system) const;  // Sorted, with "SYSTEM:".
  std::string EventFormat(std::string_view event) const;           // Throws Error.

  bool Exists(const std::string& path) const;
  std::vector<std::string> List(const std::string& path) const;  // Sorted; empty on failure.
  UniqueFd Open(const std::string& path, int flags = O_RDONLY) const;
  std::string Read(const std::string& path) const;
  void Write(const std::string& path, std::string_view text) const;

  // These leave errno set when they fail, where those above throw Error.
  std::optional<std::string> TryRead(const std::string& path) const;
  bool TryWrite(const std::string& path, std::string_view text) const;
  // For files that hold a list, which a plain write would empty first.
  bool TryAppend(const std::string& path, std::string_view text) const;

 private:
  Tracefs(UniqueFd fd, std::string name);

  std::shared_ptr<const UniqueFd> fd_;
  std::string name_;
};

// "events/kmem/kmalloc/FILE" for "kmem:kmalloc".
std::string EventPath(std::string_view event, std::string_view file);

// The instances and kprobes of recorders that were killed.
void RemoveAbandonedTracing(const Tracefs& top);

// Buffers and settings that no other user of tracing shares. It starts with tracing_on at 0 and
// no event enabled. If the process is killed, the kernel stops it and frees its buffers, and the
// next TraceInstance, of any process, removes what is left.
class TraceInstance {
 public:
  explicit TraceInstance(Tracefs top);
  TraceInstance(const TraceInstance&) = delete;
  TraceInstance& operator=(const TraceInstance&) = delete;
  // Files opened in the instance must be closed by now, or it cannot be removed.
  ~TraceInstance();

  const Tracefs& files() const { return *files_; }

  // Defines a kprobe event that lasts as long as the instance, and returns its name as an event.
  // `definition` is "FUNCTION ARGUMENTS". Empty, with errno set, if the kernel refuses it.
  std::optional<std::string> AddKprobe(std::string_view definition);

 private:
  Tracefs top_;
  std::string name_;
  std::optional<Tracefs> files_;
  UniqueFd free_buffer_;
  int kprobes_ = 0;
};

}  // namespace kmem
