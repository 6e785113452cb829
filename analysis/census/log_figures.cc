#include "kmem/analysis/census/log_figures.h"

#include <utility>

#include "kmem/analysis/census/log_scanner.h"

namespace kmem {
namespace {

struct LogFigureKey {
  std::string_view key;
  LogFigure figure;
};

constexpr auto kMemInfoKeys = std::to_array<LogFigureKey>({
    {"active_anon", LogFigure::kActiveAnon},
    {"inactive_anon", LogFigure::kInactiveAnon},
    {"isolated_anon", LogFigure::kIsolatedAnon},
    {"active_file", LogFigure::kActiveFile},
    {"inactive_file", LogFigure::kInactiveFile},
    {"isolated_file", LogFigure::kIsolatedFile},
    {"unevictable", LogFigure::kUnevictable},
    {"dirty", LogFigure::kDirty},
    {"writeback", LogFigure::kWriteback},
    {"slab_reclaimable", LogFigure::kSlabReclaimable},
    {"slab_unreclaimable", LogFigure::kSlabUnreclaimable},
    {"mapped", LogFigure::kMapped},
    {"shmem", LogFigure::kShmem},
    {"pagetables", LogFigure::kPageTables},
    {"sec_pagetables", LogFigure::kSecondaryPageTables},
    {"kernel_misc_reclaimable", LogFigure::kMiscReclaimable},
    {"free", LogFigure::kFree},
    {"free_pcp", LogFigure::kFreePerCpu},
    {"free_cma", LogFigure::kFreeCma},
});

constexpr auto kKilobyteKeys = std::to_array<LogFigureKey>({
    {"kernel_stack", LogFigure::kKernelStacks},
    {"shadow_call_stack", LogFigure::kShadowStacks},
    {"min", LogFigure::kMin},
    {"low", LogFigure::kLow},
    {"high", LogFigure::kHigh},
    {"present", LogFigure::kPresent},
    {"managed", LogFigure::kManaged},
    {"mlocked", LogFigure::kLocked},
    {"zspages", LogFigure::kCompressed},
    {"total-vm", LogFigure::kVirtual},
    {"vsz", LogFigure::kVirtual},
    {"anon-rss", LogFigure::kAnon},
    {"rss", LogFigure::kAnon},
    {"cache", LogFigure::kFile},
});

// Version 1 gives the sums over the children as total_*, after the cgroup's own.
constexpr auto kCgroupKeys = std::to_array<LogFigureKey>({
    {"anon", LogFigure::kAnon},
    {"total_rss", LogFigure::kAnon},
    {"file", LogFigure::kFile},
    {"total_cache", LogFigure::kFile},
    {"shmem", LogFigure::kShmem},
    {"kernel", LogFigure::kKernel},
    {"kernel_stack", LogFigure::kKernelStacks},
    {"pagetables", LogFigure::kPageTables},
    {"sock", LogFigure::kSockets},
    {"slab_reclaimable", LogFigure::kSlabReclaimable},
    {"slab_unreclaimable", LogFigure::kSlabUnreclaimable},
});

// Unrolled, so that each key is a literal to the compiler.
template <const auto& kKeys>
std::optional<LogFigure> FindLogFigure(std::string_view key) {
  return [key]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    std::optional<LogFigure> found;
    static_cast<void>(((key.size() == kKeys[kIndex].key.size() &&
                        TextStarts(key, kKeys[kIndex].key) && (found = kKeys[kIndex].figure)) ||
                       ...));
    return found;
  }
  (std::make_index_sequence<kKeys.size()>());
}

}  // namespace

// Blanks between figures are optional, since a wrapped line may have lost them.
bool ReadKilobyteFigures(std::string_view text, LogFigures& figures) {
  LogScanner in(text);
  while (in.While([](char c) { return c == ' ' || c == ','; }), !in.done()) {
    if (in.Take("all_unreclaimable?")) {
      if (!in.Blanks().Take("yes") && !in.Take("no")) return false;
      continue;
    }
    const std::string_view key = in.While(
        [](char c) { return LogScanner::IsNamePart(c) || c == '-' || c == '(' || c == ')'; });
    if (key.empty() || LogScanner::IsDigit(key.front()) || !in.Take(':')) return false;
    in.Blanks().Take('-');  // oom_score_adj
    const std::optional<uint64_t> value = in.Number();
    if (!value) return false;
    const bool has_unit = in.KilobyteUnit();
    std::optional<LogFigure> figure = FindLogFigure<kMemInfoKeys>(key);
    if (!figure) figure = FindLogFigure<kKilobyteKeys>(key);
    if (!figure) continue;
    if (!has_unit) return false;
    figures.Set(*figure, CappedProduct(*value, 1024));
  }
  return true;
}

bool ReadPageFigures(std::string_view text, LogFigures& figures) {
  std::optional<LogFigure> figure;
  uint64_t value = 0;
  for (LogScanner in(text);;) {
    const std::string_view key = in.Blanks().Name();
    const bool at_end = key.empty() && in.done();
    if (!at_end && (key.empty() || LogScanner::IsDigit(key.front()) || !in.Take(':'))) return false;
    // With no unit to end a number, only a sound key after it shows that it is whole.
    if (figure) figures.Set(*figure, value);
    if (at_end) return true;
    const std::optional<uint64_t> number = in.Number();
    if (!number || (!in.done() && in.next() != ' ')) return false;
    figure = FindLogFigure<kMemInfoKeys>(key);
    value = *number;
  }
}

bool ReadCgroupFigures(std::string_view text, LogFigures& figures) {
  for (LogScanner in(text); !in.Blanks().done();) {
    const std::string_view key = in.Name();
    const std::optional<uint64_t> value = in.Blanks().Number();
    if (key.empty() || !value || (!in.done() && in.next() != ' ')) {
      figures.Clear();
      return false;
    }
    if (const auto figure = FindLogFigure<kCgroupKeys>(key)) figures.Set(*figure, *value);
  }
  return true;
}

bool IsPageFigureKey(std::string_view key) {
  return key == "bounce" || key == "unstable" || FindLogFigure<kMemInfoKeys>(key);
}

bool IsCgroupFigureKey(std::string_view key) { return FindLogFigure<kCgroupKeys>(key).has_value(); }

}  // namespace kmem
