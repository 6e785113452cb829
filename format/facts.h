#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kmem/format/byte_order.h"
#include "kmem/format/error.h"
#include "kmem/format/sampling.h"

namespace kmem {

struct NumaNode {
  uint32_t id = 0;
  std::vector<uint32_t> cpus;

  bool operator==(const NumaNode&) const = default;
};

// Where a kernel symbol was in the recorded boot. It gives the KASLR slide of a vmlinux.
struct TextAnchor {
  std::string symbol;  // "_text" or "_stext"
  uint64_t address = 0;

  bool operator==(const TextAnchor&) const = default;
};

// The machine that was recorded. Whatever is absent or empty is unknown.
struct Target {
  std::optional<std::string> hostname;
  std::optional<std::string> release;
  std::optional<std::string> arch;  // As `uname -m` prints it for the kernel.
  std::optional<ByteOrder> byte_order;
  std::optional<uint32_t> word_bits;  // The kernel's, not the recorder's.
  std::optional<uint64_t> page_size;
  std::optional<uint32_t> pageblock_order;
  std::optional<uint64_t> memory_bytes;
  std::optional<std::string> kernel_command_line;
  std::optional<std::string> kernel_build_id;
  std::optional<std::string> boot_id;
  std::optional<TextAnchor> text_anchor;
  std::vector<uint32_t> cpus;  // Those online.
  std::vector<NumaNode> nodes;
  std::vector<std::string> migrate_types;  // By number, in upper case: "UNMOVABLE".
  std::vector<std::string> assumed;        // Names of the members above that were not observed.
  std::optional<uint32_t> possible_cpus;   // Per-CPU memory has a copy for each.

  bool operator==(const Target&) const = default;
};

// Whose events the recording holds.
struct Scope {
  std::optional<bool> system_wide;
  std::vector<int32_t> pids;
  std::vector<uint32_t> cpus;  // Empty for all.
  std::vector<std::string> command;
  bool other_tasks = false;           // Other tasks' events are there too, to end lifetimes.
  std::optional<std::string> filter;  // A kernel-side filter.
  std::optional<std::string> cgroup;  // The tasks in scope are those in it or below it.

  bool operator==(const Scope&) const = default;
};

// One instant on the capture's clock and on the calendar.
struct WallClock {
  uint64_t time_ns = 0;
  uint64_t unix_ns = 0;

  bool operator==(const WallClock&) const = default;
};

// Calls that fire no tracepoint, and that a recording did not see, or not all of.
struct BlindSpot {
  std::string name;    // Of the probe event that is lacking: "kfree_rcu".
  std::string reason;  // For people: "cause; remedy".
  // Set if the calls were followed, but for this many calls or objects.
  std::optional<uint64_t> missed;

  bool operator==(const BlindSpot&) const = default;
};

// A segment's account of what was outstanding when it began.
struct Carried {
  uint64_t since_ns = 0;  // When the recording began.
  bool lost = false;      // Events were lost since.
  // Each kind is a sample by itself, as thin as the recorder's bound made it.
  uint64_t seed = 0;
  uint32_t slab_bits = 0;
  uint32_t page_bits = 0;
  uint32_t vmalloc_bits = 0;
  uint32_t percpu_bits = 0;

  bool thinned() const { return (slab_bits | page_bits | vmalloc_bits | percpu_bits) != 0; }
  bool operator==(const Carried&) const = default;
};

struct Recording {
  std::optional<std::string> id;    // Shared by the segments of one recording.
  std::optional<uint32_t> segment;  // From 0; absent unless the recording was rotated.
  std::optional<std::string> tool;  // What wrote the capture.
  // "perf" or "tracefs" when recorded; "perf.data", "trace.dat" or "ftrace" when imported.
  std::optional<std::string> source;
  std::vector<std::string> command_line;  // The recorder's.
  std::optional<std::string> clock;       // "monotonic", "perf", "local", ...
  std::optional<WallClock> wall_clock;
  std::optional<uint64_t> start_ns;
  std::optional<uint64_t> end_ns;
  Scope scope;
  bool hashed_pointers = false;  // Pointers still pair up, but they are not addresses.
  // Further header lines of an imported file, as name and text, for `info` to show.
  std::vector<std::pair<std::string, std::string>> header;
  std::vector<Notice> notices;  // What the writer wants every report to say.
  std::vector<BlindSpot> blind_spots;
  std::optional<uint64_t> grace_start_ns;  // The command had ended, and only frees were awaited.
  std::optional<Sampling> sampling;        // Of slab objects and pages.
  std::optional<Carried> carried;

  bool operator==(const Recording&) const = default;
};

struct Facts {
  Target target;
  Recording recording;

  bool operator==(const Facts&) const = default;
};

// Files of /proc at one moment, by their name there: "slabinfo", "vmallocinfo", ...
// spec/FORMAT.md lists them, with those that the writer makes up itself.
struct Snapshot {
  // Only Capture::ForEachSnapshot gives those of a series.
  enum class Phase { kStart, kEnd, kSeries };

  Phase phase = Phase::kStart;
  uint64_t time_ns = 0;
  std::vector<std::pair<std::string, std::string>> files;

  const std::string* Find(std::string_view name) const;
  bool operator==(const Snapshot&) const = default;
};

// {6, 1} for the release "6.1.0-13-amd64".
std::optional<std::pair<uint64_t, uint64_t>> MajorAndMinorOf(std::string_view release);

}  // namespace kmem
