#include "kmem/writer/live/census/incident_log.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "kmem/format/text.h"

namespace kmem {
namespace {

// A slow serial console needs a fraction of a second for a line.
constexpr uint64_t kLongestPauseInReportUs = 2'000'000;
// A report's last lines may never come, as when the kernel limits their rate. These bound what is
// then kept of other messages: up to Mem-Info there is only a stack.
constexpr uint64_t kMostLinesOfStack = 150;
constexpr uint64_t kMostLinesOfReport = 1 << 20;

// `phrases` are separated by '|'.
bool HasAnyPhrase(std::string_view message, std::string_view phrases) {
  while (!phrases.empty()) {
    const std::string_view phrase = phrases.substr(0, phrases.find('|'));
    if (message.find(phrase) != std::string_view::npos) return true;
    phrases.remove_prefix(std::min(phrases.size(), phrase.size() + 1));
  }
  return false;
}

}  // namespace

bool IncidentLog::Keeps(uint64_t time_us, std::string_view message) {
  const auto has = [&](std::string_view phrases) { return HasAnyPhrase(message, phrases); };
  if (time_us > last_us_ + kLongestPauseInReportUs || lines_left_ == 0) {
    in_oom_report_ = in_tail_ = false;
    open_failures_ = 0;
  }
  last_us_ = time_us;

  if (has("invoked oom-killer:")) {
    in_oom_report_ = true;
    lines_left_ = kMostLinesOfReport;
  } else if (has("page allocation failure|vmalloc error: |vmalloc: allocation failure|"
                 "vmemmap alloc failure|percpu: allocation failed|PERCPU: allocation failed")) {
    if (open_failures_++ == 0 && !in_oom_report_) lines_left_ = 0;
    lines_left_ += kMostLinesOfStack;
  } else if (has("Killed process |no killable processes|Skip killing the task")) {
    in_oom_report_ = false;
    return true;
  } else if (has("Unable to allocate memory on |Unable to allocate memory for ")) {
    in_tail_ = true;
    lines_left_ += kMostLinesOfStack;
    return true;
  } else if (has("oom-kill:|oom_reaper: |Kill process |are going to be killed|Manual OOM|"
                 "warn_alloc: |dump_header: |oom_kill_process: ")) {
    return true;  // Also when the start of their report was overwritten or held back.
  }

  if (!in_oom_report_ && open_failures_ == 0) {
    in_tail_ = in_tail_ && has(" pages |Memory allocations| func:|  cache: |: slabs: ");
    return in_tail_;
  }
  --lines_left_;
  if (has("Mem-Info")) lines_left_ = kMostLinesOfReport;
  if (open_failures_ != 0 && has(" pages reserved| reserved pages")) {
    --open_failures_;
    in_tail_ = true;
  }
  return true;
}

// "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;MESSAGE", where a line feed is "\x0a".
void IncidentLog::TakeRecord(std::string_view record, std::string& kept) {
  constexpr uint64_t kFirstPriorityOfPrograms = 8;
  const size_t semicolon = record.find(';');
  const std::vector<std::string_view> head = Split(record.substr(0, semicolon), ',');
  if (semicolon == std::string_view::npos || head.size() < 3) return;
  const std::optional<uint64_t> priority = ParseDecimal(head[0]);
  const std::optional<uint64_t> time_us = ParseDecimal(head[2]);
  std::string_view message = record.substr(semicolon + 1);
  if (!priority || !time_us || *priority >= kFirstPriorityOfPrograms || !Keeps(*time_us, message)) {
    return;
  }
  const std::string stamp =
      fmt::format("[{:5}.{:06}] ", *time_us / 1'000'000, *time_us % 1'000'000);
  kept += stamp;
  while (!message.empty()) {
    const bool escape = message.size() >= 4 && message.starts_with("\\x");
    const std::optional<uint64_t> code = escape ? ParseHex(message.substr(2, 2)) : std::nullopt;
    kept += code ? static_cast<char>(*code) : message.front();
    message.remove_prefix(code ? 4 : 1);
    if (kept.back() == '\n') kept += stamp;
  }
  kept += '\n';
}

int IncidentLog::Gather() {
  std::string block(65536, '\0');
  while (true) {
    const ssize_t count = read(log_.get(), block.data(), block.size());
    if (count > 0) {
      // A record's further lines describe its device, and are no records.
      for (const auto line : Split({block.data(), static_cast<size_t>(count)}, '\n')) {
        TakeRecord(line, news_);
      }
    } else if (count < 0 && errno == EPIPE) {
      overrun_ = true;
    } else {
      return count < 0 && errno != EAGAIN ? errno : 0;
    }
  }
}

bool IncidentLog::HasNews() {
  if (log_ && news_.empty()) Gather();
  return !news_.empty();
}

void IncidentLog::AddNews(SnapshotFiles& files) {
  const char* const name = "kernel_log";
  const std::string path = "/dev/kmsg";
  if (!log_)
    log_ = UniqueFd(open((files.root() + path).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!log_) return files.MissPath(name, path);
  const int error_number = Gather();
  if (std::exchange(overrun_, false)) {
    files.Miss(name, "failed", "messages were overwritten unread; boot with a larger log_buf_len");
  }
  if ((errno = error_number) != 0) files.MissPath(name, path);
  files.Add(name, std::exchange(news_, {}));
}

}  // namespace kmem
