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
    {"warn_alloc: ", LogMessageKind::kSuppressed},
    {"warn_alloc_failed: ", LogMessageKind::kSuppressed},
    {"warn_alloc_show_mem: ", LogMessageKind::kRemark},
    {"dump_header: ", LogMessageKind::kSuppressed},
    {"oom_kill_process: ", LogMessageKind::kSuppressed},
    {"Out of memory", LogMessageKind::kChosen},
    {"Memory cgroup out of memory", LogMessageKind::kChosen},
    {"No available memory", LogMessageKind::kChosen},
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

// The first letters of those, to spare most lines the search.
constexpr auto kStartsALogMessage = [] {
  std::array<bool, 256> letters{};
  for (const LogMessageStart& start : kLogMessageStarts) {
    letters[static_cast<unsigned char>(start.text.front())] = true;
  }
  return letters;
}();

LogMessageKind KindByStart(std::string_view text) {
  if (text.size() < 2 || !kStartsALogMessage[static_cast<unsigned char>(text[0])]) {
    return LogMessageKind::kOther;
  }
  for (const LogMessageStart& start : kLogMessageStarts) {
    if (start.text[0] == text[0] && start.text[1] == text[1] && text.starts_with(start.text)) {
      return start.kind;
    }
  }
  return LogMessageKind::kOther;
}

// These start with a task's name, or with an unknown prefix.
LogMessageKind KindByKeyWords(std::string_view text) {
  if (TextHas(text, "killer:") && TextHas(text, "voked oom-killer:"))
    return LogMessageKind::kOomHeader;
  if (!TextHas(text, "llo")) return LogMessageKind::kOther;
  if (TextHas(text, ": page allocation stalls")) return LogMessageKind::kOtherHeader;
  if ((TextHas(text, ": page allocation failure") && TextHas(text, "order:")) ||
      TextHas(text, "vmalloc error: ") || TextHas(text, "vmalloc: allocation failure") ||
      TextHas(text, "vmemmap alloc failure") ||
      (TextHas(text, "vmalloc size ") && TextHas(text, "allocation failure"))) {
    return LogMessageKind::kFailureHeader;
  }
  return TextHas(text, " mems_allowed=") ? LogMessageKind::kAllowedNodes : LogMessageKind::kOther;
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
  if (TextHas(text, "Killed process")) return LogMessageKind::kKilled;
  return TextHas(text, "ill process") || TextHas(text, "OOM victim") ? LogMessageKind::kChosen
                                                                     : LogMessageKind::kOther;
}

bool IsCacheRow(LogScanner in) {
  return !in.Word().ends_with("KB") && in.Blanks().Number() && in.Take("KB");
}

// By the first word, `name`, and what follows it.
LogMessageKind KindOfFigures(std::string_view name, LogScanner in) {
  if (LogScanner::IsDigit(name.front())) {
    if (in.Take(" pages ") || in.Take(" total pagec") || in.Take(" reserved pa")) {
      return LogMessageKind::kTotal;
    }
    return TextHas(in.rest(), "func:") ? LogMessageKind::kOwnerRow : LogMessageKind::kOther;
  }
  if (name.front() <= 'Z') {
    return name == "Node" && in.Blanks().Number() ? KindOfNodeLine(in) : KindOfZoneLine(name, in);
  }
  const bool has_colon = in.Take(':');
  if ((has_colon || in.Take(' ')) && LogScanner::IsDigit(in.next())) {
    if (!has_colon)
      return IsCgroupFigureKey(name) ? LogMessageKind::kCgroupFigures : LogMessageKind::kOther;
    if (IsPageFigureKey(name) && !TextHas(in.rest(), "B")) return LogMessageKind::kPageFigures;
  }
  return name == "cache" && TextHas(in.rest(), ", object") ? LogMessageKind::kSlabCache
                                                           : LogMessageKind::kOther;
}

}  // namespace

LogMessageKind KindOfLogMessage(std::string_view text) {
  LogScanner in(text);
  if (in.done() || in.Take("Subject:")) return LogMessageKind::kOther;
  if (in.Take('[')) {
    if (in.Blanks().Number() && in.Take("] ") && LogScanner::IsDigit(in.Blanks().next())) {
      return LogMessageKind::kTaskRow;
    }
    if (in.Take("pid") && in.Blanks().Take(']')) return LogMessageKind::kTaskHeading;
  }
  if (TextHas(text, "+0x")) return LogMessageKind::kFrame;
  LogMessageKind kind = KindByStart(text);
  if (kind == LogMessageKind::kChosen) return KindOfKillLine(text);
  if (kind != LogMessageKind::kOther) return kind;
  in = LogScanner(text);
  if (const std::string_view name = in.Name(); !name.empty()) kind = KindOfFigures(name, in);
  if (kind != LogMessageKind::kOther) return kind;
  if (TextHas(text, "KB") && IsCacheRow(LogScanner(text))) return LogMessageKind::kCacheRow;
  return KindByKeyWords(text);
}

}  // namespace kmem
