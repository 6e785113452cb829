#include "kmem/writer/import/ftrace_remarks.h"

#include <algorithm>

#include "kmem/format/batch.h"
#include "kmem/format/limits.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// The word that follows `label`; empty if the line lacks it.
std::string_view WordAfterLabel(std::string_view line, std::string_view label) {
  const size_t at = line.find(label);
  if (at == std::string_view::npos) return {};
  line.remove_prefix(at + label.size());
  return TakeWord(line);
}

void SetFrameBinary(std::string_view binary, PerfFrame& frame) {
  const std::string_view file = binary.substr(binary.rfind('/') + 1);
  if (binary == "[unknown]" || binary == "inlined") return;
  if (binary.starts_with("[kernel") || file.starts_with("vmlinux")) {
    frame.kernel = true;
  } else if (const size_t end = file.rfind(".ko");
             end != std::string_view::npos && (end + 3 == file.size() || file[end + 3] == '.')) {
    frame.kernel = true;
    frame.module = file.substr(0, end);
  } else if (GlobMatch("[*]", binary)) {
    constexpr std::string_view kUsers =
        "[vdso] [vdso32] [vsyscall] [vectors] [sigpage] [heap] [stack]";
    frame.kernel = kUsers.find(binary) == std::string_view::npos;
    if (*frame.kernel) frame.module = binary.substr(1, binary.size() - 2);
  } else {
    frame.kernel = false;
  }
}

}  // namespace

std::optional<TraceTitle> ParseTraceTitle(std::string_view line) {
  if (line.starts_with("Linux version ")) return TraceTitle{.boot = true};
  if (line.starts_with("cpus=")) return TraceTitle{.cpus = ParseDecimal(line.substr(5))};
  if (line.starts_with("# tracer: ") || line.starts_with("# captured on") ||
      line.starts_with("Dumping ftrace ")) {
    return TraceTitle{};
  }
  if (!line.starts_with('#')) return std::nullopt;
  const std::string_view cpus = WordAfterLabel(line, " #P:");
  if (cpus.empty()) return std::nullopt;
  return TraceTitle{.cpus = ParseDecimal(cpus.substr(0, cpus.find(')')))};
}

std::optional<EntryCounts> ParseEntryCounts(std::string_view line) {
  if (!line.starts_with('#')) return std::nullopt;
  std::string_view word = WordAfterLabel(line, "entries-in-buffer/entries-written:");
  // Perfetto's converter prints these whatever follows.
  if (word == "30624/30624") return std::nullopt;
  if (line.starts_with("# latency:")) word = WordAfterLabel(line, "us, #");
  const std::vector<std::string_view> counts = Split(word.substr(0, word.find(',')), '/');
  if (counts.size() != 2) return std::nullopt;
  return EntryCounts{ParseDecimal(counts[0]).value_or(0), ParseDecimal(counts[1]).value_or(0)};
}

// "CPU:1 [LOST 12 EVENTS]" from the kernel, "CPU:1 [12 EVENTS DROPPED]" from trace-cmd; either may
// lack the number, or follow an instance's name.
std::optional<Loss> ParseLostLine(std::string_view line) {
  const size_t start = line.find("CPU:");
  if (start == std::string_view::npos || line.find("EVENTS", start) == std::string_view::npos) {
    return std::nullopt;
  }
  line.remove_prefix(start + 4);
  const uint64_t cpu = ParseDecimal(TakeWord(line)).value_or(limits::kCpus);
  std::string_view count = TakeWord(line);
  if (!count.starts_with('[')) return std::nullopt;
  count = count == "[LOST" ? TakeWord(line) : count.substr(1);
  return Loss{cpu < limits::kCpus ? static_cast<uint32_t>(cpu) : kUnknownCpu, ParseDecimal(count)};
}

bool TellsOfOverwriting(std::string_view line) {
  return GlobMatch("##### CPU * buffer started*", line);
}

bool TellsOfDroppedLines(std::string_view line) {
  for (const std::string_view phrase :
       {"printk messages dropped", "kmsg buffer overrun", "messages lost due to rate-limiting"}) {
    if (line.find(phrase) != std::string_view::npos) return true;
  }
  return line.ends_with(" kernel messages") && line.find("Missed ") != std::string_view::npos;
}

void ReadPerfHeaderLine(std::string_view line, Target& target) {
  const auto read = [line](std::string_view label, std::optional<std::string>& fact) {
    if (line.starts_with(label)) fact = WordAfterLabel(line, label);
  };
  read("# hostname : ", target.hostname);
  read("# os release : ", target.release);
  read("# arch : ", target.arch);
}

bool IsTraceDecoration(std::string_view line) {
  return line.starts_with('#') || line.starts_with("version = ") || line == "TRACE:" ||
         line.starts_with("capturing trace...") || GlobMatch("*CPU * is empty", line) ||
         line.find_first_not_of("-=`") == std::string_view::npos;
}

std::optional<PerfFrame> ParsePerfFrame(std::string_view line) {
  const std::string_view digits = TakeWord(line);
  const std::optional<uint64_t> address = ParseHex(digits);
  if (!address) return std::nullopt;
  PerfFrame frame{*address};
  line = Trim(line);
  const size_t open = line.starts_with('(') ? 0 : line.rfind(" (");
  if (line.ends_with(')') && open != std::string_view::npos) {
    const size_t first = line.find('(', open) + 1;
    SetFrameBinary(line.substr(first, line.size() - first - 1), frame);
    line = Trim(line.substr(0, open));
  } else if (line.find(' ') != std::string_view::npos || digits.size() < 4) {
    return std::nullopt;
  }
  if (!line.starts_with('[')) frame.symbol = line;
  return frame;
}

}  // namespace kmem
