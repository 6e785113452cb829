// /proc/meminfo: "MemTotal:  990732 kB", from fs/proc/meminfo.c.
#include <algorithm>
#include <array>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// Those that no other file has: a process's status and smaps are in the same form.
constexpr auto kMeminfoNames = std::to_array<std::string_view>(
    {"MemTotal",     "MemFree",    "MemAvailable",    "Buffers",          "Cached",
     "SwapCached",   "Active",     "Inactive",        "Unevictable",      "AnonPages",
     "Shmem",        "Slab",       "SReclaimable",    "SUnreclaim",       "KReclaimable",
     "KernelStack",  "PageTables", "SecPageTables",   "VmallocTotal",     "VmallocUsed",
     "VmallocChunk", "Percpu",     "HugePages_Total", "HugePages_Free",   "HugePages_Rsvd",
     "Hugepagesize", "Hugetlb",    "Zswap",           "LowTotal",         "LowFree",
     "GPUActive",    "GPUReclaim", "Balloon",         "HardwareCorrupted"});

struct MeminfoLine {
  std::string_view name;
  bool known = false;
  std::optional<uint64_t> value;
};

MeminfoLine ParseMeminfoLine(std::string_view line) {
  constexpr size_t kLongestName = 32;
  const size_t colon = line.substr(0, kLongestName).find(':');
  if (colon == std::string_view::npos) return {};
  MeminfoLine parsed{Trim(line.substr(0, colon))};
  if (parsed.name.empty() || parsed.name.find(' ') != std::string_view::npos) return {};
  const std::string_view spelled = parsed.name;
  for (const std::string_view name : kMeminfoNames) {
    if (EqualsIgnoringCase(name, parsed.name)) parsed = {name, true};
  }
  std::string_view rest = Trim(line.substr(colon + 1));
  if (StartsWithIgnoringCase(parsed.name, "HugePages_")) {
    parsed.value = ParseDecimal(rest);
  } else if (const std::optional<uint64_t> kib = TakeDecimal(rest)) {
    // Without its unit the number may be cut. People point at a line with a remark after it.
    if (TakeWords(rest, "kB") || TakeWords(rest, "KiB")) parsed.value = CappedProduct(*kib, 1024);
    // Two copies side by side are no remark, and nothing says which is meant.
    const bool is_remark = rest.find("kB") == rest.npos || rest.find_first_of("<(#") == 0;
    if (!rest.empty() && !(parsed.known && is_remark)) parsed.value.reset();
  }
  // The log has sentences under such names: "HugeTLB: 28 KiB vmemmap can be freed for a ...".
  const bool is_bare = parsed.value && (rest.empty() || ParseDecimal(rest));
  if (spelled != parsed.name && !is_bare) return {};
  return parsed;
}

}  // namespace

LineFit FitMeminfo(std::string_view line) {
  const MeminfoLine parsed = ParseMeminfoLine(line);
  if (parsed.known) return {parsed.value ? LineFit::kRow : LineFit::kBroken, parsed.name};
  return {parsed.value ? LineFit::kDetail : LineFit::kForeign};
}

uint64_t ReadMeminfo(KindText text, Census& census) {
  MeminfoCounters& counters = census.meminfo.emplace();
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const MeminfoLine parsed = ParseMeminfoLine(*line);
    if (parsed.value) counters.emplace(parsed.name, *parsed.value);
    if (!parsed.value) ++unread;
  }
  return unread;
}

}  // namespace kmem
