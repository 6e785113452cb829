#include "kmem/cli/export/pprof.h"

#include <algorithm>
#include <map>
#include <protozero/pbf_writer.hpp>

#include "kmem/cli/render/escape.h"

namespace kmem {
namespace {

// Field numbers of pprof's profile.proto, by message.
namespace proto {
enum Profile : uint32_t {
  kSampleType = 1,
  kSample = 2,
  kMapping = 3,
  kLocation = 4,
  kFunction = 5,
  kStringTable = 6,
  kTimeNanos = 9,
  kDurationNanos = 10,
  kComment = 13,
  kDefaultSampleType = 14,
};
enum ValueType : uint32_t { kType = 1, kUnit = 2 };
enum Sample : uint32_t { kLocationIds = 1, kValues = 2 };
enum Mapping : uint32_t {
  kMappingId = 1,
  kMappingFile = 5,
  kBuildId = 6,
  kHasFunctions = 7,
  kHasFilenames = 8,
  kHasLineNumbers = 9,
  kHasInlineFrames = 10,
};
enum Location : uint32_t { kLocationId = 1, kInMapping = 2, kAddress = 3, kLine = 4 };
enum Line : uint32_t { kInFunction = 1, kLineNumber = 2 };
enum Function : uint32_t { kFunctionId = 1, kName = 2, kSourceFile = 4 };
}  // namespace proto

struct PprofSampleType {
  const char* name;  // As in Go's heap profiles, so that pprof's -inuse_space and the like work.
  const char* unit;
  uint64_t Amounts::*amount;
  GraphWeight weight;  // Which must be known. The first type with a weight is the one to show.
};

constexpr PprofSampleType kPprofSampleTypes[] = {
    {"alloc_objects", "count", &Amounts::allocations, GraphWeight::kHits},
    {"alloc_space", "bytes", &Amounts::bytes_allocated, GraphWeight::kBytes},
    {"inuse_objects", "count", &Amounts::outstanding, GraphWeight::kHits},
    {"inuse_space", "bytes", &Amounts::bytes_outstanding, GraphWeight::kOutstanding},
    {"waste_space", "bytes", &Amounts::bytes_wasted, GraphWeight::kWaste},
};

int64_t PprofNumber(uint64_t value) {
  return static_cast<int64_t>(std::min<uint64_t>(value, INT64_MAX));
}

class PprofEncoder {
 public:
  PprofEncoder(const FrameTable& frames, Replay& replay, const PprofOptions& options)
      : frames_(frames), replay_(replay), options_(options), lines_(replay.names()) {
    String("");
  }

  std::string Encode(const AllocationProfile& profile) {
    AddSampleTypes(profile.kind);
    // pprof takes the first mapping for the program that was profiled.
    MappingId({.object = "[kernel]"});
    for (const AllocationProfile::Stack& stack : profile.stacks) AddSample(stack);
    for (FrameId id = 0; id < frames_.size(); ++id) AddLocation(id);
    AddTimes();
    for (const std::vector<Notice>& notices : {options_.notices, replay_.notices()}) {
      for (const Notice& notice : notices) {
        writer_.add_int64(proto::kComment, String(notice.message));
      }
    }
    return std::move(bytes_);
  }

 private:
  // Like the two functions after it, it writes what is new, so call it outside any submessage.
  int64_t String(std::string_view text) {
    const auto [entry, added] =
        strings_.try_emplace(EscapeForTerminal(text), static_cast<int64_t>(strings_.size()));
    if (added) writer_.add_string(proto::kStringTable, entry->first);
    return entry->second;
  }

  uint64_t MappingId(const Location& location) {
    const bool kernel = location.object == "[kernel]";
    const std::string kernel_id = replay_.capture().facts().target.kernel_build_id.value_or("");
    const int64_t file = String(location.object);
    const int64_t build_id = String(kernel ? kernel_id : location.object_id);
    const auto [entry, added] = mappings_.try_emplace({file, build_id}, mappings_.size() + 1);
    if (added) {
      protozero::pbf_writer mapping(writer_, proto::kMapping);
      mapping.add_uint64(proto::kMappingId, entry->second);
      mapping.add_int64(proto::kMappingFile, file);
      mapping.add_int64(proto::kBuildId, build_id);
      // Without these, pprof names addresses from whatever binaries its own machine has.
      for (const auto field : {proto::kHasFunctions, proto::kHasFilenames, proto::kHasLineNumbers,
                               proto::kHasInlineFrames}) {
        mapping.add_bool(field, true);
      }
    }
    return entry->second;
  }

  uint64_t FunctionId(std::string_view function_name, std::string_view source_file) {
    const int64_t name = String(function_name);
    const int64_t file = String(source_file);
    const auto [entry, added] = functions_.try_emplace({name, file}, functions_.size() + 1);
    if (added) {
      protozero::pbf_writer function(writer_, proto::kFunction);
      function.add_uint64(proto::kFunctionId, entry->second);
      function.add_int64(proto::kName, name);
      function.add_int64(proto::kSourceFile, file);
    }
    return entry->second;
  }

  void AddSampleTypes(Kind kind) {
    for (const PprofSampleType& type : kPprofSampleTypes) {
      if (!HasGraphWeight(replay_, kind, type.weight)) continue;
      amounts_.push_back(type.amount);
      const int64_t name = String(type.name);
      const int64_t unit = String(type.unit);
      protozero::pbf_writer value_type(writer_, proto::kSampleType);
      value_type.add_int64(proto::kType, name);
      value_type.add_int64(proto::kUnit, unit);
    }
    const auto* shown =
        std::find_if(std::begin(kPprofSampleTypes), std::end(kPprofSampleTypes),
                     [&](const auto& type) { return type.weight == options_.shown_first; });
    writer_.add_int64(proto::kDefaultSampleType, String(shown->name));
  }

  void AddSample(const AllocationProfile::Stack& stack) {
    protozero::pbf_writer sample(writer_, proto::kSample);
    {
      protozero::packed_field_uint64 locations(sample, proto::kLocationIds);
      for (const FrameId frame : stack.frames) locations.add_element(uint64_t{frame} + 1);
    }
    protozero::packed_field_int64 values(sample, proto::kValues);
    for (const auto amount : amounts_) values.add_element(PprofNumber(stack.amounts.*amount));
  }

  void AddLocation(FrameId id) {
    const Site& site = replay_.catalog().site(frames_[id].site);
    const std::string function = site.Function().value_or("[unknown]");
    std::vector<std::pair<uint64_t, uint32_t>> lines;
    if (options_.lines && site.address) {
      for (const SourceFrame& line : lines_.Frames(site.location)) {
        lines.emplace_back(FunctionId(line.function.empty() ? function : line.function, line.file),
                           line.line);
      }
    }
    if (lines.empty()) lines.emplace_back(FunctionId(function, ""), 0);
    const uint64_t mapping = site.location.object.empty() ? 0 : MappingId(site.location);

    protozero::pbf_writer location(writer_, proto::kLocation);
    location.add_uint64(proto::kLocationId, uint64_t{id} + 1);
    location.add_uint64(proto::kInMapping, mapping);
    location.add_uint64(proto::kAddress, site.address.value_or(0));
    for (const auto& [function_id, number] : lines) {
      protozero::pbf_writer line(location, proto::kLine);
      line.add_uint64(proto::kInFunction, function_id);
      line.add_int64(proto::kLineNumber, number);
    }
  }

  void AddTimes() {
    const std::optional<TimeRange> span = replay_.time_span();
    if (!span) return;
    writer_.add_int64(proto::kDurationNanos, PprofNumber(span->last_ns - span->first_ns));
    if (const auto& clock = replay_.capture().facts().recording.wall_clock) {
      writer_.add_int64(proto::kTimeNanos,
                        PprofNumber(clock->unix_ns + (span->first_ns - clock->time_ns)));
    }
  }

  const FrameTable& frames_;
  Replay& replay_;
  const PprofOptions& options_;
  SourceLines lines_;
  std::string bytes_;
  protozero::pbf_writer writer_{bytes_};
  std::vector<uint64_t Amounts::*> amounts_;
  std::map<std::string, int64_t> strings_;
  std::map<std::pair<int64_t, int64_t>, uint64_t> mappings_;
  std::map<std::pair<int64_t, int64_t>, uint64_t> functions_;
};

}  // namespace

std::string EncodePprof(const AllocationProfile& profile, const FrameTable& frames, Replay& replay,
                        const PprofOptions& options) {
  return PprofEncoder(frames, replay, options).Encode(profile);
}

}  // namespace kmem
