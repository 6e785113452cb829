// The two files that show cgroups which were removed, and which charged memory keeps alive:
// /proc/cgroups (kernel/cgroup/cgroup-v1.c) and version 2's cgroup.stat (cgroup.c).
#include <algorithm>
#include <array>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr auto kCgroupControllers = std::to_array<std::string_view>(
    {"cpuset", "cpu", "cpuacct", "blkio", "memory", "devices", "freezer", "net_cls", "perf_event",
     "net_prio", "hugetlb", "pids", "rdma", "misc", "dmem"});

struct ControllerLine {
  LineFit fit;
  uint64_t hierarchy = 0;
  uint64_t cgroups = 0;
};

ControllerLine ParseControllerLine(std::string_view line) {
  if (line.starts_with("#subsys_name")) return {{LineFit::kTitle}};
  const std::string_view name = TakeWord(line);
  const std::optional<uint64_t> hierarchy = TakeDecimal(line);
  const std::optional<uint64_t> cgroups = TakeDecimal(line);
  line = Trim(line);
  if (!hierarchy || !cgroups || (line != "0" && line != "1")) return {};
  return {{IsListed(name, kCgroupControllers) ? LineFit::kRow : LineFit::kDetail, name},
          *hierarchy,
          *cgroups};
}

}  // namespace

LineFit FitProcCgroups(std::string_view line) { return ParseControllerLine(line).fit; }

uint64_t ReadProcCgroups(KindText text, Census& census) {
  std::vector<ControllerLine> rows;
  ControllerLine memory;
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const ControllerLine row = rows.emplace_back(ParseControllerLine(*line));
    if (row.fit.role == LineFit::kForeign) ++unread;
    if (row.fit.key == "memory") memory = row;
  }
  // The counts include the dying. Hierarchies tend to mirror each other, and only memory keeps a
  // cgroup for long, so the largest other one shows how many are alive. In version 2, whose
  // hierarchy is 0, all have one count.
  uint64_t alive = 0;
  for (const ControllerLine& row : rows) {
    if (row.hierarchy != memory.hierarchy) alive = std::max(alive, row.cgroups);
  }
  if (memory.hierarchy != 0 && alive > 1) {
    census.surplus_memory_cgroups = Excess(memory.cgroups, alive);
  }
  return unread;
}

LineFit FitCgroupStat(std::string_view line) {
  const std::string_view name = TakeWord(line);
  if (!name.starts_with("nr_") || !ParseDecimal(Trim(line))) return {};
  if (name == "nr_descendants" || name == "nr_dying_descendants") return {LineFit::kRow, name};
  return {name.find("subsys_") != name.npos ? LineFit::kDetail : LineFit::kForeign};
}

uint64_t ReadCgroupStat(KindText text, Census& census) {
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (std::optional<std::string_view> line = lines.Next()) {
    const std::string_view name = TakeWord(*line);
    const std::optional<uint64_t> count = ParseDecimal(Trim(*line));
    if (!count) ++unread;
    // Each counts all that are below it, so the root's is the largest.
    if (count && name == "nr_dying_descendants") {
      census.dying_cgroups = std::max(census.dying_cgroups, count);
    }
  }
  return unread;
}

}  // namespace kmem
