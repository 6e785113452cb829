#include "kmem/writer/import/perf_scope.h"

#include <algorithm>
#include <set>

#include "kmem/format/text.h"

namespace kmem {
namespace {

// False if the file has no index of ids, or cannot tell all CPUs from some.
bool ReadOpenedEvents(std::span<const PerfEvent> events, const Target& target,
                      PerfCommandLine& line) {
  std::set<int32_t> tids;
  std::set<uint32_t> cpus(target.cpus.begin(), target.cpus.end());
  bool per_thread = false;
  for (const PerfEvent& event : events) {
    // perf opens its dummy event more widely than it was asked to, to follow tasks.
    if (event.is_dummy() || event.tids.empty()) continue;
    tids.insert(event.tids.begin(), event.tids.end());
    if (event.cpus.contains(-1)) {
      per_thread = true;
    } else if (event.attr.type == PERF_TYPE_TRACEPOINT) {  // Others may suit only some CPUs.
      std::erase_if(cpus,
                    [&](uint32_t cpu) { return !event.cpus.contains(static_cast<int32_t>(cpu)); });
    }
  }
  if (tids.empty() || cpus.empty()) return false;
  tids.erase(-1);
  line.per_thread = per_thread;
  line.scope.system_wide = tids.empty();
  line.scope.pids.assign(tids.begin(), tids.end());
  if (cpus.size() != target.cpus.size()) line.scope.cpus.assign(cpus.begin(), cpus.end());
  return true;
}

// "perf.data.2026122903291229", or that compressed.
bool HasPerfTimeStamp(std::string_view path) {
  const std::vector<std::string_view> parts = Split(path.substr(path.rfind('/') + 1), '.');
  return std::any_of(parts.begin() + 1, parts.end(),
                     [](std::string_view part) { return part.size() == 16 && ParseDecimal(part); });
}

}  // namespace

PerfCommandLine DescribePerfScope(const ImportJob& job, std::span<const PerfEvent> events) {
  PerfCommandLine line = ParsePerfCommandLine(job.facts.recording.command_line);
  if (!line.scope.system_wide && ReadOpenedEvents(events, job.facts.target, line)) {
    line.switches_output = HasPerfTimeStamp(job.file.name());
    job.Note("assumed_scope",
             "the perf.data lacks perf's options, so it is assumed that no --filter or --cgroup "
             "left out events");
  }
  if (line.switches_output) {
    job.Note(
        "part_of_recording",
        "the perf.data seems to be one of several from --switch-output, so what is outstanding "
        "here may be freed in the next; for leaks, record into one file");
  }
  job.facts.recording.scope = line.scope;
  return line;
}

}  // namespace kmem
