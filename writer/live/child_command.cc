#include "kmem/writer/live/child_command.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <tuple>

#include "kmem/format/text.h"
#include "kmem/writer/live/recorder.h"

namespace kmem {
namespace {

constexpr int kStatusCannotRun = 126;
constexpr int kStatusNotFound = 127;
constexpr int kStatusSignalBase = 128;

int StatusOfExecError(int error_number) {
  return error_number == ENOENT || error_number == ENOTDIR ? kStatusNotFound : kStatusCannotRun;
}

// 0, or the errno that exec would give.
int WhyNotExecutable(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return errno;
  if (S_ISDIR(status.st_mode)) return EISDIR;
  return access(path.c_str(), X_OK) == 0 ? 0 : errno;
}

// Searching now spares the user an empty capture, in place of a good one, for a slip of the hand.
std::string FindProgram(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    const int error_number = WhyNotExecutable(name);
    if (error_number == 0) return name;
    throw CommandError(SystemError(name, error_number).what(), StatusOfExecError(error_number));
  }
  const char* search_path = std::getenv("PATH");  // NOLINT(concurrency-mt-unsafe)
  if (search_path == nullptr) search_path = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
  std::optional<std::string> refused;
  for (const std::string_view directory : Split(search_path, ':')) {
    std::string path = fmt::format("{}/{}", directory.empty() ? "." : directory, name);
    const int error_number = WhyNotExecutable(path);
    if (error_number == 0) return path;
    if (error_number == EACCES && access(path.c_str(), F_OK) == 0) refused = std::move(path);
  }
  if (refused) throw CommandError(SystemError(*refused, EACCES).what(), kStatusCannotRun);
  throw CommandError(name + ": command not found", kStatusNotFound);
}

std::pair<UniqueFd, UniqueFd> MakeCommandPipe(int flags) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | flags) != 0) throw SystemError("pipe", errno);
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

[[noreturn]] void AwaitReleaseAndExec(int gate, int errors, const char* program,
                                      char* const* arguments) {
  // A program may hold these back while it makes its recorder.
  sigset_t stops{};
  sigemptyset(&stops);
  sigaddset(&stops, SIGINT);
  sigaddset(&stops, SIGTERM);
  pthread_sigmask(SIG_UNBLOCK, &stops, nullptr);

  char released = 0;
  ssize_t count = 0;
  do {
    count = read(gate, &released, 1);
  } while (count < 0 && errno == EINTR);
  if (count != 1) _exit(kStatusCannotRun);  // The recorder has given up.
  execvp(program, arguments);
  const int error_number = errno;
  std::ignore = write(errors, &error_number, sizeof error_number);
  _exit(StatusOfExecError(error_number));
}

}  // namespace

ChildCommand::ChildCommand(const std::vector<std::string>& arguments, bool output_to_stderr)
    : program_(FindProgram(arguments.front())) {
  std::vector<std::string> copies = arguments;
  std::vector<char*> pointers(copies.size() + 1);
  for (size_t i = 0; i < copies.size(); ++i) pointers[i] = copies[i].data();

  std::tie(gate_exit_, gate_) = MakeCommandPipe(0);
  UniqueFd errors_entry;
  std::tie(errors_, errors_entry) = MakeCommandPipe(O_NONBLOCK);
  pid_ = fork();
  if (pid_ < 0) throw SystemError("fork", errno);
  if (pid_ == 0) {
    close(gate_.get());
    if (output_to_stderr) dup2(STDERR_FILENO, STDOUT_FILENO);
    AwaitReleaseAndExec(gate_exit_.get(), errors_entry.get(), program_.c_str(), pointers.data());
  }
  // If whoever started us ignores SIGCHLD, the kernel would discard the status.
  struct sigaction disposition {};
  sigaction(SIGCHLD, nullptr, &disposition);
  if (disposition.sa_handler == SIG_IGN) signal(SIGCHLD, SIG_DFL);
}

ChildCommand::~ChildCommand() {
  if (!asked_to_end_) End(released_ ? SIGTERM : SIGKILL);
}

void ChildCommand::Release() {
  released_ = true;
  const char released = 1;
  if (write(gate_.get(), &released, 1) != 1) throw SystemError(program_, errno);
}

std::optional<int> ChildCommand::Status() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFSIGNALED(status) ? kStatusSignalBase + WTERMSIG(status) : WEXITSTATUS(status);
  }
  return status_;
}

std::optional<std::string> ChildCommand::ExecError() const {
  int error_number = 0;
  if (read(errors_.get(), &error_number, sizeof error_number) <= 0) return std::nullopt;
  return SystemError(program_, error_number).what();
}

bool ChildCommand::WaitFor(int milliseconds) {
  constexpr int kStepMs = 5;
  for (; milliseconds > 0 && !Status(); milliseconds -= kStepMs) poll(nullptr, 0, kStepMs);
  return Status().has_value();
}

void ChildCommand::End(int signal_number) {
  constexpr int kPatienceMs = 2000;
  asked_to_end_ = true;
  if (Status()) return;
  if (signal_number != 0) kill(pid_, signal_number);
  if (WaitFor(kPatienceMs)) return;
  if (signal_number != SIGTERM) kill(pid_, SIGTERM);
  WaitFor(kPatienceMs);
}

}  // namespace kmem
