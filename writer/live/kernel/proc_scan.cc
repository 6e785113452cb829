#include "kmem/writer/live/kernel/proc_scan.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <string>

#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

std::vector<int32_t> ListNumberedEntries(const std::string& path) {
  std::vector<int32_t> numbers;
  for (const std::string& name : TryListDirectory(path).value_or(std::vector<std::string>{})) {
    if (const auto number = ParseDecimal(name)) numbers.push_back(static_cast<int32_t>(*number));
  }
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

std::optional<int32_t> ReadStatusNumber(int32_t tid, std::string_view key) {
  const std::string status = TryReadFile(fmt::format("/proc/{}/status", tid)).value_or("");
  LineReader lines(status);
  while (auto line = lines.Next()) {
    if (TakeWord(*line) != key) continue;
    if (const auto number = ParseDecimal(TakeWord(*line))) return static_cast<int32_t>(*number);
  }
  return std::nullopt;
}

// "1000-2000" or "08:01".
std::optional<std::pair<uint64_t, uint64_t>> ParseHexPair(std::string_view text, char separator) {
  const size_t at = text.find(separator);
  if (at == std::string_view::npos) return std::nullopt;
  const auto first = ParseHex(text.substr(0, at));
  const auto second = ParseHex(text.substr(at + 1));
  if (!first || !second) return std::nullopt;
  return std::pair(*first, *second);
}

}  // namespace

bool ProcShowsOurPids() {
  std::array<char, 32> target{};
  return readlink("/proc/self", target.data(), target.size() - 1) > 0 &&
         target.data() == std::to_string(getpid());
}

bool InNestedPidNamespace() {
  constexpr ino_t kInitialPidNamespace = 0xeffffffc;  // PROC_PID_INIT_INO
  struct stat status {};
  return stat("/proc/self/ns/pid", &status) == 0 && status.st_ino != kInitialPidNamespace;
}

std::vector<int32_t> ListProcesses() { return ListNumberedEntries("/proc"); }

std::vector<int32_t> ListThreads(int32_t pid) {
  return ListNumberedEntries(fmt::format("/proc/{}/task", pid));
}

std::optional<int32_t> ProcessOfThread(int32_t tid) { return ReadStatusNumber(tid, "Tgid:"); }

std::optional<int32_t> ParentOfProcess(int32_t pid) { return ReadStatusNumber(pid, "PPid:"); }

std::optional<Mapping> ParseMapsLine(int32_t pid, std::string_view line) {
  const auto range = ParseHexPair(TakeWord(line), '-');
  const std::string_view rights = TakeWord(line);
  const auto offset = ParseHex(TakeWord(line));
  const auto device = ParseHexPair(TakeWord(line), ':');
  const auto inode = ParseDecimal(TakeWord(line));
  if (!range || rights.size() < 3 || !offset || !device || !inode) return std::nullopt;
  const std::string_view path = Trim(line);
  return Mapping{.pid = pid,
                 .start = range->first,
                 .length = range->second - range->first,
                 .file_offset = *offset,
                 .protection = (rights[0] == 'r' ? 1U : 0U) | (rights[1] == 'w' ? 2U : 0U) |
                               (rights[2] == 'x' ? 4U : 0U),
                 .path = std::string(path.empty() ? "//anon" : path),
                 .device = device->first << 32 | device->second,
                 .inode = *inode};
}

std::vector<HistoryRecord> DescribeProcess(int32_t pid, MappingChoice mappings, uint64_t time_ns) {
  std::vector<HistoryRecord> records;
  std::string maps;
  for (const int32_t tid : ListThreads(pid)) {
    const std::string task = fmt::format("/proc/{}/task/{}", pid, tid);
    std::optional<std::string> comm = TryReadFile(task + "/comm");
    if (!comm) continue;
    if (comm->ends_with('\n')) comm->pop_back();
    records.push_back({time_ns, TaskName{pid, tid, std::move(*comm)}});
    // A main thread that has exited shows no mappings, while the others still do.
    if (mappings != MappingChoice::kNone && maps.empty()) {
      maps = TryReadFile(task + "/maps").value_or("");
    }
  }
  LineReader lines(maps);
  while (const auto line = lines.Next()) {
    std::optional<Mapping> mapping = ParseMapsLine(pid, *line);
    if (mapping && (mappings == MappingChoice::kAll || (mapping->protection & 4) != 0)) {
      records.push_back({time_ns, std::move(*mapping)});
    }
  }
  return records;
}

ProcessWatch::ProcessWatch(int32_t pid)
    : stat_(open(fmt::format("/proc/{}/stat", pid).c_str(), O_RDONLY | O_CLOEXEC)) {}

bool ProcessWatch::HasEnded() const {
  std::array<char, 1024> buffer{};
  const ssize_t count = pread(stat_.get(), buffer.data(), buffer.size(), 0);
  if (count <= 0) return true;
  std::string_view fields(buffer.data(), static_cast<size_t>(count));
  fields.remove_prefix(fields.rfind(')') + 1);
  if (TakeWord(fields) != "Z") return false;
  constexpr int kFieldsBetweenStateAndThreads = 16;
  for (int i = 0; i < kFieldsBetweenStateAndThreads; ++i) TakeWord(fields);
  return ParseDecimal(TakeWord(fields)).value_or(0) <= 1;
}

}  // namespace kmem
