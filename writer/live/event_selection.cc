#include "kmem/writer/live/event_selection.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "kmem/format/text.h"
#include "kmem/writer/decode/tracepoint_format.h"
#include "kmem/writer/live/sample_filter.h"

namespace kmem {
namespace {

enum class EventFamily { kSlab, kPage, kPercpu, kRanges, kByNameOnly };
enum class EventRole { kAllocation, kFree, kContext };

struct KnownEvent {
  std::string_view name;
  EventFamily family;
  EventRole role;
};

constexpr std::string_view kPercpuAllocation = "percpu:percpu_alloc_percpu";

constexpr auto kKnownEvents = std::to_array<KnownEvent>({
    {"kmem:kmalloc", EventFamily::kSlab, EventRole::kAllocation},
    {"kmem:kmem_cache_alloc", EventFamily::kSlab, EventRole::kAllocation},
    // Linux 6.1 folded these two into the two above.
    {"kmem:kmalloc_node", EventFamily::kSlab, EventRole::kAllocation},
    {"kmem:kmem_cache_alloc_node", EventFamily::kSlab, EventRole::kAllocation},
    {"kmem:kfree", EventFamily::kSlab, EventRole::kFree},
    {"kmem:kmem_cache_free", EventFamily::kSlab, EventRole::kFree},
    {"kmem:mm_page_alloc", EventFamily::kPage, EventRole::kAllocation},
    {"kmem:mm_page_free", EventFamily::kPage, EventRole::kFree},
    {"kmem:mm_page_free_direct", EventFamily::kPage, EventRole::kFree},  // Its name before 3.3.
    {"kmem:mm_page_alloc_extfrag", EventFamily::kPage, EventRole::kContext},
    {kPercpuAllocation, EventFamily::kPercpu, EventRole::kAllocation},
    {"percpu:percpu_free_percpu", EventFamily::kPercpu, EventRole::kFree},
    {kRangeTaken, EventFamily::kRanges, EventRole::kAllocation},
    {kRangeReleased, EventFamily::kRanges, EventRole::kFree},
    // These two only repeat the frees above.
    {"kmem:mm_page_free_batched", EventFamily::kByNameOnly, EventRole::kFree},
    {"kmem:mm_pagevec_free", EventFamily::kByNameOnly, EventRole::kFree},
});

EventRole RoleOfEvent(std::string_view name) {
  for (const KnownEvent& known : kKnownEvents) {
    if (known.name == name) return known.role;
  }
  return EventRole::kContext;
}

std::vector<std::string> EventsOfFamily(const Tracefs& tracefs, EventFamily family) {
  std::vector<std::string> names;
  for (const KnownEvent& known : kKnownEvents) {
    if (known.family == family && tracefs.HasEvent(known.name)) names.emplace_back(known.name);
  }
  if (names.empty() && family == EventFamily::kPercpu) {
    throw Error(
        "--percpu: this kernel has no tracepoints for per-CPU memory; they need Linux 4.13");
  }
  if (names.empty()) {
    throw Error(fmt::format("{}: this kernel has no {} tracepoints; it needs CONFIG_EVENT_TRACING",
                            tracefs.name(), family == EventFamily::kSlab ? "slab" : "page"));
  }
  return names;
}

std::vector<std::string> EventsMatching(const Tracefs& tracefs, const std::string& pattern) {
  const std::vector<std::string_view> parts = Split(pattern, ':');
  if (parts.size() != 2 || parts[0].empty() || parts[1].empty()) {
    throw UsageError(fmt::format("-e {}: name a tracepoint as SYSTEM:EVENT", pattern));
  }
  std::vector<std::string> names;
  for (const std::string& system : tracefs.Systems()) {
    // The entries of "ftrace" are the tracers' own records, and no tracepoints.
    if (system == "ftrace" || !GlobMatch(parts[0], system)) continue;
    for (std::string& name : tracefs.Events(system)) {
      if (GlobMatch(pattern, name)) names.push_back(std::move(name));
    }
  }
  if (names.empty()) {
    throw UsageError(fmt::format(
        "-e {}: this kernel has no such tracepoint; see available_events in tracefs", pattern));
  }
  return names;
}

bool TakesEveryAllocator(const RecordOptions& options) {
  return !options.slab && !options.page && !options.vmalloc && !options.percpu && !options.faults &&
         options.events.empty();
}

std::vector<std::string> ChosenEventNames(const Tracefs& tracefs, const RecordOptions& options) {
  const bool all = TakesEveryAllocator(options);
  std::vector<std::string> chosen;
  const auto add = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (std::find(chosen.begin(), chosen.end(), name) == chosen.end()) chosen.push_back(name);
    }
  };
  if (all || options.slab) add(EventsOfFamily(tracefs, EventFamily::kSlab));
  if (all || options.page) add(EventsOfFamily(tracefs, EventFamily::kPage));
  if (options.percpu || (all && tracefs.HasEvent(kPercpuAllocation))) {
    add(EventsOfFamily(tracefs, EventFamily::kPercpu));
  }
  if (options.vmalloc || (all && options.filter.empty())) {
    // Only a stack tells an area from a device's mapping.
    const bool serve =
        options.stacks != RecordOptions::Stacks::kNone && tracefs.HasEvent(kRangeTaken);
    const bool may_probe = options.probes && tracefs.Exists("kprobe_events");
    if (serve && !may_probe) add(EventsOfFamily(tracefs, EventFamily::kRanges));
    if (options.vmalloc && !serve && !options.probes) {
      throw Error(
          "--vmalloc: without probes it takes Linux 6.2 and stacks; drop --no-probes, and unset "
          "KMEM_NO_PROBES");
    }
  }
  for (const std::string& pattern : options.events) add(EventsMatching(tracefs, pattern));
  return chosen;
}

bool EventHasFields(const std::string& format, const std::vector<std::string>& wanted) {
  const std::vector<FormatField> fields = ParseFormatFields(format);
  return std::all_of(wanted.begin(), wanted.end(), [&](const std::string& name) {
    // The kernel offers these for every event.
    if (name == "comm" || name == "COMM" || name == "cpu" || name == "CPU" ||
        name == "common_cpu") {
      return true;
    }
    return std::any_of(fields.begin(), fields.end(),
                       [&](const FormatField& field) { return field.name == name; });
  });
}

bool EventTakesStack(std::string_view name, RecordOptions::Stacks stacks) {
  if (stacks == RecordOptions::Stacks::kAll) return RoleOfEvent(name) != EventRole::kFree;
  // The call site of per-CPU memory is missing on older kernels, and often a wrapper on newer ones.
  return stacks == RecordOptions::Stacks::kDefault &&
         (name == "kmem:mm_page_alloc" || name == "kmem:mm_page_alloc_extfrag" ||
          name == kPercpuAllocation || name == kRangeTaken);
}

std::string SampleFilterOf(const Tracefs& tracefs, const std::string& name,
                           const std::optional<Sampling>& sampling) {
  const EventRole role = RoleOfEvent(name);
  if (!sampling || role == EventRole::kContext || !name.starts_with("kmem:")) return {};
  if (!name.starts_with("kmem:mm_"))
    return SlabSampleFilter(*sampling, role == EventRole::kAllocation);
  const std::string format = tracefs.EventFormat(name);
  for (const FormatField& field : ParseFormatFields(format)) {
    if (field.name != "pfn") continue;
    return PageSampleFilter(*sampling, EventHasFields(format, {"order"}), field.size);
  }
  throw Error("--sample: this kernel's page events have no pfn; add --slab, or record without it");
}

bool IsFieldNameCharacter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

}  // namespace

std::vector<std::string> FilterFields(std::string_view filter) {
  std::vector<std::string> fields;
  bool field_is_next = true;
  while (!filter.empty()) {
    size_t length = 1;
    if (filter[0] == '"' || filter[0] == '\'') {
      length = std::min(filter.find(filter[0], 1), filter.size() - 1) + 1;
    } else if (filter.starts_with("&&") || filter.starts_with("||")) {
      length = 2;
      field_is_next = true;
    } else if (field_is_next && IsFieldNameCharacter(filter[0])) {
      while (length < filter.size() && IsFieldNameCharacter(filter[length])) ++length;
      fields.emplace_back(filter.substr(0, length));
      field_is_next = false;
    }
    filter.remove_prefix(length);
  }
  return fields;
}

std::vector<PlannedEvent> SelectEvents(const Tracefs& tracefs, const RecordOptions& options) {
  const std::vector<std::string> fields = FilterFields(options.filter);
  std::vector<PlannedEvent> events;
  bool filter_fits = false;
  for (const std::string& name : ChosenEventNames(tracefs, options)) {
    const EventRole role = RoleOfEvent(name);
    // A filtered free would leave its object outstanding for ever.
    const bool filtered = !fields.empty() && role != EventRole::kFree &&
                          EventHasFields(tracefs.EventFormat(name), fields);
    filter_fits |= filtered;
    const size_t colon = name.find(':');
    events.push_back({.system = name.substr(0, colon),
                      .name = name.substr(colon + 1),
                      .filter = filtered ? options.filter : "",
                      .stack = EventTakesStack(name, options.stacks),
                      .tracks_lifetimes = role != EventRole::kContext,
                      .sample_filter = SampleFilterOf(tracefs, name, options.sampling)});
  }
  if (!options.filter.empty() && !filter_fits) {
    throw UsageError(fmt::format(
        "--filter '{}': no chosen event has all of its fields (frees are never filtered); see "
        "events/SYSTEM/EVENT/format in tracefs",
        options.filter));
  }
  return events;
}

std::vector<PlannedProbe> SelectProbes(const RecordOptions& options) {
  const bool all = TakesEveryAllocator(options);
  const bool stacks = options.stacks != RecordOptions::Stacks::kNone;
  // The kernel cannot hold a filter against what only the recorder puts together.
  const bool unfiltered = options.filter.empty();
  std::vector<PlannedProbe> probes;
  if (options.vmalloc || (all && unfiltered)) {
    probes.push_back({ProbeEvent::kVmalloc, stacks});
    probes.push_back({ProbeEvent::kVfree});
  }
  if (all || options.slab) {
    if (unfiltered) {
      probes.push_back({ProbeEvent::kSlabAllocBulk, options.stacks == RecordOptions::Stacks::kAll});
    }
    probes.push_back({ProbeEvent::kSlabFreeBulk});
  }
  if (all || options.slab || options.vmalloc) probes.push_back({ProbeEvent::kKfreeRcu});
  if (all || options.page) {
    if (unfiltered) probes.push_back({ProbeEvent::kPageAllocBulk, stacks});
    if (unfiltered) probes.push_back({ProbeEvent::kPageAllocContig, stacks});
    // A page that moves would leave the sample, or enter it unseen.
    if (!options.sampling) probes.push_back({ProbeEvent::kPageMove});
  }
  return probes;
}

}  // namespace kmem
