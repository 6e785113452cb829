#include <array>

#include "kmem/analysis/census/log_message.h"
#include "kmem/analysis/census/log_scanner.h"

namespace kmem {
namespace {

struct LogMessageStart {
  std::string_view text;
  LogMessageKind kind;
};

constexpr auto kLogMessageStarts = std::to_array<LogMessageStart>({
    {"CPU: ", LogMessageKind::kTask},
    {"Pid: ", LogMessageKind::kTask},
    {"Mem-Info", LogMessageKind::kMemInfo},
    {"Mem-info", LogMessageKind::kMemInfo},
    {"lowmem_reserve[]", LogMessageKind::kReserve},
    {"Free swap", LogMessageKind::kTotal},
    {"Total swap", LogMessageKind::kTotal},
    {"Task in ", LogMessageKind::kCgroupPath},
    {"memory: usage", LogMessageKind::kCgroupUsage},
    {"memory+swap: usage", LogMessageKind::kCgroupUsage},
    {"swap: usage", LogMessageKind::kCgroupUsage},
    {"kmem: usage", LogMessageKind::kCgroupUsage},
    {"Memory cgroup stats", LogMessageKind::kCgroupStats},
    {"oom-kill:", LogMessageKind::kConstraint},
    {"Killed process", LogMessageKind::kKilled},
    {"Tasks in ", LogMessageKind::kGroupKill},
    {"Out of memory and no killable", LogMessageKind::kNoVictim},
    {"Kernel panic - not syncing: Out of memory", LogMessageKind::kNoVictim},
    {"SLUB: Unable to allocate memory", LogMessageKind::kSlabFailure},
    {"SLAB: Unable to allocate memory", LogMessageKind::kSlabFailure},
    {"cache: ", LogMessageKind::kSlabCache},
    {"percpu: allocation failed", LogMessageKind::kFailureHeader},
    {"PERCPU: allocation failed", LogMessageKind::kFailureHeader},
    {"Memory cgroup min prot", LogMessageKind::kRemark},
    {"Tasks state", LogMessageKind::kRemark},
    {"oom_reaper:", LogMessageKind::kRemark},
    {"Linux version ", LogMessageKind::kBanner},
    {"SysRq : Show Memory", LogMessageKind::kOtherHeader},
    {"sysrq: Show Memory", LogMessageKind::kOtherHeader},
    {"sysrq: SysRq : Show Memory", LogMessageKind::kOtherHeader},
});

// These start with a task's name. Each search starts at a rare letter.
LogMessageKind KindOfHeader(std::string_view text) {
  if (TextHas(text, "voked oom-killer:")) return LogMessageKind::kOomHeader;
  if (const size_t at = text.find("ge alloc"); at != std::string_view::npos) {
    const std::string_view rest = text.substr(at);
    if (rest.starts_with("ge allocation failure") && TextHas(text, ": page") &&
        TextHas(rest, "order:")) {
      return LogMessageKind::kFailureHeader;
    }
    if (rest.starts_with("ge allocation stalls")) return LogMessageKind::kOtherHeader;
  }
  if (TextHas(text, "vmalloc error: ") || TextHas(text, "vmalloc: allocation failure") ||
      TextHas(text, "vmemmap alloc failure") ||
      (TextHas(text, "vmalloc size ") && TextHas(text, "allocation failure"))) {
    return LogMessageKind::kFailureHeader;
  }
  return LogMessageKind::kOther;
}

// What follows "Node 0 ", or starts the line on a machine with no NUMA.
LogMessageKind KindOfZoneLine(std::string_view name, LogScanner in) {
  if (in.Take(" free:")) return LogMessageKind::kZone;
  if (!in.Take(':')) return LogMessageKind::kOther;
  if (in.Blanks().Number() && in.Take('*')) return LogMessageKind::kFreeBlocks;
  const bool is_zone = name.starts_with("DMA") || name == "Normal" || name == "HighMem";
  return in.done() && is_zone ? LogMessageKind::kFreeBlocks : LogMessageKind::kOther;
}

LogMessageKind KindOfNodeLine(LogScanner in) {
  const std::string_view name = in.Blanks().Name();
  if (name.empty() && in.done()) return LogMessageKind::kFreeBlocks;  // The rest is to follow.
  if (name == "active_anon") return LogMessageKind::kNode;
  if (name == "hugepages_total") return LogMessageKind::kHugePages;
  return KindOfZoneLine(name, in);
}

LogMessageKind KindOfKillLine(std::string_view text) {
  if (!text.starts_with("Out of memory") && !text.starts_with("Memory cgroup out of memory") &&
      !text.starts_with("No available memory")) {
    return LogMessageKind::kOther;
  }
  if (TextHas(text, "Killed process")) return LogMessageKind::kKilled;
  return TextHas(text, "ill process") || TextHas(text, "OOM victim") ? LogMessageKind::kChosen
                                                                     : LogMessageKind::kOther;
}

bool IsCacheRow(std::string_view text) {
  if (!TextHas(text, "KB")) return false;
  LogScanner in(text);
  return !in.Word().ends_with("KB") && in.Blanks().Number() && in.Take("KB");
}

}  // namespace

LogMessageKind KindOfLogMessage(std::string_view text) {
  if (text.empty() || text.starts_with("Subject:")) return LogMessageKind::kOther;
  LogScanner in(text);
  if (in.Take('[')) {
    if (in.Blanks().Number() && in.Take("] ") && LogScanner::IsDigit(in.Blanks().next())) {
      return LogMessageKind::kTaskRow;
    }
    if (in.Take("pid") && in.Blanks().Take(']')) return LogMessageKind::kTaskHeading;
  }
  if (TextHas(text, "+0x")) return LogMessageKind::kFrame;
  if (const LogMessageKind kind = KindOfHeader(text); kind != LogMessageKind::kOther) return kind;
  for (const LogMessageStart& start : kLogMessageStarts) {
    if (start.text.front() == text.front() && text.starts_with(start.text)) return start.kind;
  }

  in = LogScanner(text);
  if (in.Number() && (in.Take(" pages ") || in.Take(" total pagec") || in.Take(" reserved pa"))) {
    return LogMessageKind::kTotal;
  }
  in = LogScanner(text);
  const std::string_view name = in.Name();
  if (name == "Node" && in.Blanks().Number()) return KindOfNodeLine(in);
  if (const auto kind = KindOfZoneLine(name, in);
      kind != LogMessageKind::kOther && text.front() >= 'A' && text.front() <= 'Z') {
    return kind;
  }
  if (in.next() == ':' && IsPageFigureKey(name) && !TextHas(text, "kB") && !TextHas(text, "KB")) {
    return LogMessageKind::kPageFigures;
  }
  if (in.Take(' ') && LogScanner::IsDigit(in.next()) && IsCgroupFigureKey(name)) {
    return LogMessageKind::kCgroupFigures;
  }
  if (const LogMessageKind kind = KindOfKillLine(text); kind != LogMessageKind::kOther) return kind;
  if (LogScanner::IsDigit(text.front()) && TextHas(text, " func:"))
    return LogMessageKind::kOwnerRow;
  if (IsCacheRow(text)) return LogMessageKind::kCacheRow;
  if (TextHas(text, " mems_allowed=")) return LogMessageKind::kAllowedNodes;
  const bool prints_reports =
      name.starts_with("warn_alloc") || name == "dump_header" || name == "oom_kill_process";
  return prints_reports && TextHas(text, "callbacks suppressed") ? LogMessageKind::kSuppressed
                                                                 : LogMessageKind::kOther;
}

}  // namespace kmem
