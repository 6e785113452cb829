#include "kmem/cli/redact/redacted_facts.h"

#include "kmem/cli/redact/allow_list.h"
#include "kmem/cli/redact/data_map.h"
#include "kmem/format/probe_event.h"
#include "kmem/format/version.h"

namespace kmem {
namespace {

constexpr std::string_view kKnownSources =
    "bpf perf tracefs perf.data trace.dat ftrace snapshot files";
constexpr std::string_view kKnownClocks =
    "monotonic monotonic_raw monotonic_coarse realtime realtime_coarse boottime tai perf local "
    "global counter uptime mono mono_raw boot x86-tsc ppc-tb";
constexpr std::string_view kAssumableFacts =
    "release arch byte_order word_bits page_size pageblock_order memory_bytes cpus possible_cpus "
    "nodes migrate_types";
constexpr const char* kRedactedText = "(redacted)";

std::optional<std::string> KnownWord(const std::optional<std::string>& word,
                                     std::string_view list) {
  return !word || IsAllowed(*word, list) ? word : "other";
}

Target RedactTarget(const Target& old, const Keep& keep, Tally& tally) {
  Target target{.release = old.release,
                .arch = old.arch,
                .byte_order = old.byte_order,
                .word_bits = old.word_bits,
                .page_size = old.page_size,
                .pageblock_order = old.pageblock_order,
                .memory_bytes = old.memory_bytes,
                .cpus = old.cpus,
                .nodes = old.nodes,
                .migrate_types = old.migrate_types,
                .possible_cpus = old.possible_cpus};
  if (HasOnly(old.kernel_build_id.value_or(""), "")) target.kernel_build_id = old.kernel_build_id;
  for (const std::string& key : old.assumed) {
    if (IsAllowed(key, kAssumableFacts)) target.assumed.push_back(key);
  }
  if (old.hostname && keep.hostname) {
    target.hostname = old.hostname;
    tally.Remains("the host name (--keep hostname)");
  } else if (old.hostname) {
    tally.Removed("the host name");
  }
  if (old.boot_id) tally.Removed("the boot id");
  if (old.kernel_command_line) tally.Removed("the kernel's command line");
  tally.Remains("the kernel's release and build-id, and the machine's CPUs, nodes and memory");
  return target;
}

// Reports ask whether there was a command or a filter, so each leaves a mark.
Scope RedactScope(const Scope& old, StandIns& stand_ins, Tally& tally) {
  Scope scope{.system_wide = old.system_wide,
              .pids = old.pids,
              .cpus = old.cpus,
              .other_tasks = old.other_tasks};
  if (!old.command.empty()) {
    scope.command.emplace_back(kRedactedText);
    tally.Removed("the recorded command and its arguments");
  }
  if (old.filter) {
    scope.filter = kRedactedText;
    tally.Removed("the text of the event filter");
  }
  if (old.cgroup) scope.cgroup = stand_ins.CgroupOf(*old.cgroup);
  return scope;
}

Recording RedactRecording(const Recording& old, StandIns& stand_ins, Tally& tally) {
  Recording recording{.tool = std::string("kmem-archive ").append(Version()),
                      .source = KnownWord(old.source, kKnownSources),
                      .clock = KnownWord(old.clock, kKnownClocks),
                      .start_ns = old.start_ns,
                      .end_ns = old.end_ns,
                      .scope = RedactScope(old.scope, stand_ins, tally),
                      .hashed_pointers = old.hashed_pointers,
                      .grace_start_ns = old.grace_start_ns,
                      .sampling = old.sampling,
                      .carried = old.carried};
  // A seed is a hash of the boot id or the recording's. Any sampled pfn tells these bits anyway.
  const uint64_t deciding_bits = (uint64_t{1} << SampleBitsOf(old)) - 1;
  if (recording.sampling) recording.sampling->seed &= deciding_bits;
  if (recording.carried) recording.carried->seed &= deciding_bits;
  for (const BlindSpot& spot : old.blind_spots) {
    for (const ProbeEventInfo& info : kProbeEvents) {
      if (info.name() != spot.name) continue;
      recording.blind_spots.push_back({spot.name, "the original capture says why", spot.missed});
    }
  }
  if (!old.command_line.empty()) tally.Removed("the recorder's command line");
  if (old.id) tally.Removed("the recording's id");
  if (old.wall_clock) tally.Removed("the date and the time of day");
  if (!old.header.empty()) tally.Removed("the header of the imported file");
  return recording;
}

}  // namespace

Facts RedactFacts(const Facts& original, const Keep& keep, StandIns& stand_ins, Tally& tally) {
  return {RedactTarget(original.target, keep, tally),
          RedactRecording(original.recording, stand_ins, tally)};
}

}  // namespace kmem
