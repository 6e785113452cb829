#include "kmem/writer/import/perf_description.h"

#include <fmt/core.h>
#include <linux/perf_event.h>

#include <algorithm>
#include <array>

#include "kmem/format/bytes.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

enum PerfFeature : uint8_t {
  kFeatureTracingData = 1,
  kFeatureBuildId = 2,
  kFeatureHostname = 3,
  kFeatureOsRelease = 4,
  kFeatureArch = 6,
  kFeatureTotalMemory = 10,
  kFeatureCommandLine = 11,
  kFeatureEventNames = 12,
  kFeatureCpuTopology = 13,
  kFeatureNumaTopology = 14,
  kFeatureDirectory = 24,
  kFeatureClockData = 29,
};

// A feature that is kept as header lines. In `layout`, `w` reads 32 bits, `q` 64 and `s` a string,
// each for one "{}" of `text`; `-` skips 32 bits; `*` reads a count, and repeats what follows.
struct HeaderFeature {
  uint8_t feature;
  const char* name;
  std::string_view layout;
  std::string_view text;
};

constexpr std::array<HeaderFeature, 23> kHeaderFeatures = {{
    {5, "perf version", "s", "{}"},
    {7, "cpus", "ww", "{} available, {} online"},
    {8, "cpu description", "s", "{}"},
    {9, "cpu id", "s", "{}"},
    {13, "socket cpus", "*s", "{}"},
    {14, "numa node", "*wqqs", "{}: {} kB, {} kB free, cpus {}"},
    {15, "branch stacks", "", "recorded, not imported"},
    {16, "pmu", "*ws", "{} = {}"},
    {17, "event group", "*sww", "{}: leader {}, {} members"},
    {18, "aux trace", "", "recorded, not imported"},
    {19, "stat data", "", "recorded, not imported"},
    {20, "cpu cache", "-*wwwwsss", "L{}, {}-byte lines, {} sets, {} ways, {} {}, cpus {}"},
    {21, "sample times", "qq", "{} to {} ns"},
    {22, "memory topology", "qqq", "version {}, blocks of {} bytes, {} nodes"},
    {23, "clock resolution", "q", "{} ns"},
    {25, "bpf programs", "w", "{}, not imported"},
    {26, "bpf btf", "w", "{}, not imported"},
    {27, "compression", "--ww", "zstd level {}, ratio {}"},
    {28, "cpu pmu capability", "*ss", "{} = {}"},
    {30, "hybrid pmu", "*ss", "{}: cpus {}"},
    {31, "pmus with capabilities", "w", "{}"},
    {33, "elf machine", "ww", "{}, flags {}"},
    {34, "cache line", "w", "{} bytes"},
}};

std::string TakeFeatureString(ByteCursor& cursor) {
  const std::string_view padded = cursor.Take(cursor.U32());
  return std::string(Trim(padded.substr(0, padded.find('\0'))));
}

std::string TakeHeaderLine(std::string_view layout, std::string_view text, ByteCursor& cursor) {
  std::string line;
  for (const char item : layout) {
    const size_t hole = text.find("{}");
    line += text.substr(0, hole);
    text.remove_prefix(hole + 2);
    line += item == 's' ? TakeFeatureString(cursor)
                        : std::to_string(item == 'w' ? cursor.U32() : cursor.U64());
  }
  return line.append(text);
}

std::string TakeHeaderText(const HeaderFeature& feature, ByteCursor cursor) {
  constexpr size_t kLongest = 64 << 10;
  std::string_view layout = feature.layout;
  for (; layout.starts_with('-'); layout.remove_prefix(1)) cursor.U32();
  if (!layout.starts_with('*')) {
    return TakeHeaderLine(layout, feature.text, cursor).substr(0, kLongest);
  }
  std::string text;
  for (uint32_t count = cursor.U32(); count > 0 && text.size() < kLongest; --count) {
    if (!text.empty()) text += "; ";
    text += TakeHeaderLine(layout.substr(1), feature.text, cursor);
  }
  return text;
}

std::vector<std::string> TakeFeatureStrings(ByteCursor& cursor) {
  std::vector<std::string> strings;
  for (uint32_t count = cursor.U32(); count > 0; --count) {
    strings.push_back(TakeFeatureString(cursor));
  }
  return strings;
}

// Each online CPU is in one socket's list.
std::vector<uint32_t> TakeOnlineCpus(ByteCursor& cursor) {
  std::string list;
  for (const std::string& socket : TakeFeatureStrings(cursor)) {
    list += (list.empty() ? "" : ",") + socket;
  }
  return ParseCpuList(list).value_or(std::vector<uint32_t>{});
}

std::vector<NumaNode> TakeNumaNodes(ByteCursor& cursor) {
  constexpr uint32_t kMostNodes = 1024;
  std::vector<NumaNode> nodes(std::min(cursor.U32(), kMostNodes));
  for (NumaNode& node : nodes) {
    node.id = cursor.U32();
    cursor.Take(16);  // Total and free memory.
    node.cpus = ParseCpuList(TakeFeatureString(cursor)).value_or(std::vector<uint32_t>{});
  }
  return nodes;
}

}  // namespace

void PerfDescription::ReadTracingData(uint64_t offset, uint64_t size) {
  try {
    FileCursor cursor(job_.file, offset, size);
    tracing_data_.ReadPreamble(cursor);
    tracing_data_.ReadHeaderFiles(cursor);
    tracing_data_.ReadFtraceFormats(cursor);
    tracing_data_.ReadEventFormats(cursor);
  } catch (const Error& error) {
    job_.NoteDamage(
        fmt::format("the perf.data's tracepoint formats are damaged: {}", error.what()));
  }
}

void PerfDescription::ReadFeature(uint64_t feature, uint64_t offset, uint64_t size) {
  // Only BPF's sections are longer; their start will do.
  constexpr uint64_t kLongestRead = 4 << 20;
  // `perf inject` moves the samples into this file, but leaves the feature set.
  const auto has_samples = [](const PerfEvent& event) { return event.samples != 0; };
  if (feature == kFeatureDirectory &&
      std::none_of(events().all().begin(), events().all().end(), has_samples)) {
    throw job_.Failure(
        "its events are in other files, as `perf record --threads` writes them; join them with "
        "`perf inject -i FOLDER -o JOINED`, and import JOINED/data");
  }
  if (offset > job_.file.size() || size > job_.file.size() - offset) {
    job_.NoteDamage("the perf.data is cut within the description that follows its events");
    if (feature != kFeatureTracingData) return;
  }
  if (feature == kFeatureTracingData) {
    if (size != 0) ReadTracingData(offset, size);
    return;
  }
  const std::string bytes = job_.file.Read(offset, std::min(size, kLongestRead));
  ByteCursor cursor(bytes, "it", order_);
  const auto* kept =
      std::find_if(kHeaderFeatures.begin(), kHeaderFeatures.end(),
                   [&](const HeaderFeature& each) { return each.feature == feature; });
  auto& header = job_.facts.recording.header;
  try {
    if (kept != kHeaderFeatures.end() && (size != 0 || kept->layout.empty())) {
      std::string text = TakeHeaderText(*kept, cursor);
      if (!text.empty()) header.emplace_back(kept->name, std::move(text));
    }
    if (size != 0 && !ReadTargetFeature(feature, cursor) && kept == kHeaderFeatures.end()) {
      header.emplace_back(fmt::format("feature {}", feature),
                          fmt::format("{} bytes, not imported", size));
    }
  } catch (const Error& error) {
    job_.NoteDamage(
        fmt::format("the perf.data's header feature {} is damaged: {}", feature, error.what()));
  }
}

bool PerfDescription::ReadTargetFeature(uint64_t feature, ByteCursor& cursor) {
  Target& target = job_.facts.target;
  Recording& recording = job_.facts.recording;
  switch (feature) {
    case kFeatureBuildId:
      ReadBuildIds(cursor.rest());
      return true;
    case kFeatureHostname:
      target.hostname = TakeFeatureString(cursor);
      return true;
    case kFeatureOsRelease:
      target.release = TakeFeatureString(cursor);
      return true;
    case kFeatureArch:
      target.arch = TakeFeatureString(cursor);
      return true;
    case kFeatureTotalMemory:
      target.memory_bytes = cursor.U64() * 1024;
      return true;
    case kFeatureCommandLine:
      recording.command_line = TakeFeatureStrings(cursor);
      return true;
    case kFeatureEventNames:
      ReadEventNames(cursor);
      return true;
    case kFeatureCpuTopology:
      target.cpus = TakeOnlineCpus(cursor);
      return true;
    case kFeatureNumaTopology:
      target.nodes = TakeNumaNodes(cursor);
      return true;
    case kFeatureClockData: {
      cursor.Take(8);  // A version and the clock's id.
      const uint64_t unix_ns = cursor.U64();
      recording.wall_clock = WallClock{cursor.U64(), unix_ns};
      return true;
    }
    default:
      return false;
  }
}

void PerfDescription::ReadBuildIds(std::string_view records) {
  ByteCursor cursor(records, "a build-id record", order_);
  while (cursor.remaining() >= PerfRecordHeader::kBytes) {
    AddBuildId(cursor.Take(PerfRecordHeader::At(cursor.rest().data(), order_).size));
  }
}

void PerfDescription::AddBuildId(std::string_view record) {
  constexpr uint16_t kHasSize = 1 << 15;
  ByteCursor cursor(record, "a build-id record", order_);
  cursor.U32();
  const uint16_t misc = cursor.U16();
  cursor.U16();
  // Before 2.6.35 no pid came first. A path starts with a printable byte, and padding does not.
  const bool has_pid =
      cursor.remaining() <= 24 || (cursor.rest()[24] != '[' && cursor.rest()[24] != '/');
  if (has_pid) cursor.U32();
  const std::string_view padded = cursor.Take(24);
  std::string_view id = padded.substr(0, 20);
  if ((misc & kHasSize) != 0) {
    id = id.substr(0, static_cast<uint8_t>(padded[20]));
  } else {
    while (id.ends_with(std::string_view("\0\0\0\0", 4))) id.remove_suffix(4);
  }
  const std::string path(cursor.CString());
  const unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
  if (id.empty() || mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER) {
    return;
  }
  if (path == "[kernel.kallsyms]" ||
      (mode == PERF_RECORD_MISC_KERNEL && GlobMatch("*vmlinux*", path))) {
    job_.facts.target.kernel_build_id = HexBytes(id);
  }
  // Two files under one path cannot be told apart in a mapping, so neither id is used.
  const auto [known, is_new] = build_ids_.emplace(path, HexBytes(id));
  if (!is_new && known->second != HexBytes(id)) known->second.clear();
}

std::string PerfDescription::BuildIdOf(const std::string& path) const {
  const auto found = build_ids_.find(path);
  return found != build_ids_.end() ? found->second : std::string();
}

void PerfDescription::ReadEventNames(ByteCursor& cursor) {
  const uint32_t count = cursor.U32();
  const uint32_t attr_bytes = cursor.U32();
  for (uint32_t i = 0; i < count; ++i) {
    cursor.Take(attr_bytes);
    const uint32_t id_count = cursor.U32();
    std::string name = TakeFeatureString(cursor);
    const std::string_view ids = cursor.Take(uint64_t{8} * id_count);
    PerfEvent* event = ids.empty() ? nullptr : events_.ById(Load<uint64_t>(ids.data(), order_));
    if (event == nullptr && i < events_.all().size()) event = &events_.all()[i];
    if (event != nullptr) event->name = std::move(name);
  }
}

void PerfDescription::AddIdIndex(std::string_view index) {
  ByteCursor cursor(index, "the index of ids", order_);
  for (uint64_t count = cursor.U64(); count > 0; --count) {
    PerfEvent* event = events_.ById(cursor.U64());
    cursor.U64();  // The buffer.
    const auto cpu = static_cast<int32_t>(cursor.U64());
    const auto tid = static_cast<int32_t>(cursor.U64());
    if (event == nullptr) continue;
    event->cpus.insert(cpu);
    event->tids.insert(tid);
  }
}

void PerfDescription::AddEventType(std::string_view entry) {
  ByteCursor cursor(entry, "an event's name", order_);
  const uint64_t config = cursor.U64();
  for (PerfEvent& event : events_.all()) {
    if (event.attr.type != PERF_TYPE_TRACEPOINT || event.attr.config != config) continue;
    event.name = cursor.rest().substr(0, cursor.rest().find('\0'));
  }
}

}  // namespace kmem
