#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

#include "kmem/format/error.h"
#include "kmem/format/text.h"
#include "kmem/writer/live/kernel/kprobe_group.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {
namespace {

// An instance, and the group of its kprobes, are named this and a number.
constexpr std::string_view kInstancePrefix = "kmem_archive_";

// Held while instances are made or swept, so that a new one, in which no file is open yet, is not
// taken for abandoned. Closing the descriptor unlocks.
UniqueFd LockInstances(const Tracefs& top) {
  UniqueFd directory(openat(top.fd(), "instances", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  constexpr int kTries = 300;  // A stopped process must not hold us up for ever.
  for (int i = 0; directory && i < kTries; ++i) {
    if (flock(directory.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
    usleep(10'000);
  }
  return directory;
}

bool RemoveInstanceDirectory(const Tracefs& top, const std::string& name) {
  return unlinkat(top.fd(), ("instances/" + name).c_str(), AT_REMOVEDIR) == 0;
}

void RemoveKprobesWithoutInstance(const Tracefs& top) {
  const std::string kprobes = top.TryRead("kprobe_events").value_or("");
  LineReader lines(kprobes);
  while (auto line = lines.Next()) {
    std::string_view probe = TakeWord(*line);  // "p:GROUP/NAME"
    probe.remove_prefix(probe.find(':') + 1);
    const std::string_view group = probe.substr(0, probe.find('/'));
    if (group.starts_with(kInstancePrefix) && !top.Exists(fmt::format("instances/{}", group))) {
      top.TryAppend("kprobe_events", fmt::format("-:{}\n", probe));
    }
  }
}

// The kernel refuses to remove an instance while a file in it is open, and a live recorder holds
// free_buffer. Unlike a pid in the name, that also works across pid namespaces.
void SweepInstances(const Tracefs& top) {
  for (const std::string& name : top.List("instances")) {
    if (name.starts_with(kInstancePrefix)) RemoveInstanceDirectory(top, name);
  }
  RemoveKprobesWithoutInstance(top);
  KprobeGroup::Sweep(top);  // Only now, since those instances kept them in use.
}

std::string MakeInstanceDirectory(const Tracefs& top) {
  for (int number = 0;; ++number) {
    std::string name = fmt::format("{}{}_{}", kInstancePrefix, getpid(), number);
    if (mkdirat(top.fd(), ("instances/" + name).c_str(), 0700) == 0) return name;
    const int error_number = errno;
    if (error_number == EEXIST) continue;
    const char* remedy = "tracing needs root and a writable tracefs";
    if (error_number == ENOENT) remedy = "trace instances need Linux 3.10 or later";
    if (error_number == ENOMEM) remedy = "free some memory";
    throw SystemError(top.name() + "/instances: cannot make an instance", error_number, remedy);
  }
}

}  // namespace

void RemoveAbandonedTracing(const Tracefs& top) {
  const UniqueFd lock = LockInstances(top);
  SweepInstances(top);
}

TraceInstance::TraceInstance(Tracefs top) : top_(std::move(top)) {
  const UniqueFd lock = LockInstances(top_);
  SweepInstances(top_);
  name_ = MakeInstanceDirectory(top_);
  try {
    files_ = top_.Subdirectory("instances/" + name_);
    files_->Write("tracing_on", "0");
    files_->Write("trace_options", "disable_on_free");
    free_buffer_ = files_->Open("free_buffer", O_WRONLY);
  } catch (const Error&) {
    files_.reset();
    RemoveInstanceDirectory(top_, name_);
    throw;
  }
}

TraceInstance::~TraceInstance() {
  free_buffer_ = UniqueFd();
  files_.reset();
  RemoveInstanceDirectory(top_, name_);
  if (kprobes_ > 0) RemoveKprobesWithoutInstance(top_);
}

std::optional<std::string> TraceInstance::AddKprobe(std::string_view definition) {
  const std::string line = fmt::format("p:{}/probe{} {}\n", name_, kprobes_, definition);
  if (!top_.TryAppend("kprobe_events", line)) return std::nullopt;
  return fmt::format("{}:probe{}", name_, kprobes_++);
}

}  // namespace kmem
