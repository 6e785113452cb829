#include "kmem/writer/live/ftrace/trace_stream.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "kmem/format/error.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

std::string_view TraceStatistic(std::string_view statistics, std::string_view name) {
  LineReader lines(statistics);
  while (const auto line = lines.Next()) {
    if (line->starts_with(name)) return Trim(line->substr(name.size()));
  }
  return {};
}

}  // namespace

TraceStream::TraceStream(const Tracefs& files, uint32_t cpu)
    : cpu_(cpu),
      name_(fmt::format("{}/per_cpu/cpu{}", files.name(), cpu)),
      pages_(files.Open(fmt::format("per_cpu/cpu{}/trace_pipe_raw", cpu), O_RDONLY | O_NONBLOCK)),
      statistics_(files.Open(fmt::format("per_cpu/cpu{}/stats", cpu))) {}

bool TraceStream::ReadPage(std::string& page) const {
  while (true) {
    const ssize_t count = read(pages_.get(), page.data(), page.size());
    if (count > 0) {
      std::fill(page.begin() + count, page.end(), '\0');
      return true;
    }
    // ENODEV is a CPU that has never been online.
    if (count == 0 || errno == EAGAIN || errno == ENODEV) return false;
    if (errno != EINTR) throw SystemError(name_, errno);
  }
}

std::string TraceStream::ReadStatistics() const {
  std::string text(512, '\0');
  const ssize_t count = pread(statistics_.get(), text.data(), text.size(), 0);
  if (count < 0) throw SystemError(name_, errno);
  text.resize(static_cast<size_t>(count));
  return text;
}

uint64_t TraceStream::TakeLosses() {
  const std::string statistics = ReadStatistics();
  uint64_t total = 0;
  for (const std::string_view name : {"overrun:", "commit overrun:", "dropped events:"}) {
    total += ParseDecimal(TraceStatistic(statistics, name)).value_or(0);
  }
  // The counts start again if someone else clears the top-level buffer.
  const uint64_t lost = total >= losses_taken_ ? total - losses_taken_ : total;
  losses_taken_ = total;
  return lost;
}

uint64_t TraceStream::Now() const {
  return ParseSeconds(TraceStatistic(ReadStatistics(), "now ts:")).value_or(0);
}

}  // namespace kmem
