#include "kmem/writer/live/bpf/bpf_probes.h"

#include <fmt/core.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "kmem/format/text.h"
#include "kmem/writer/live/bpf/bpf_tracepoint.h"
#include "kmem/writer/live/perf/perf_event.h"
#include "kmem/writer/live/probes/probe_points.h"
#include "kmem/writer/live/probes/probing_backend.h"

namespace kmem {
namespace {

// The names by which ProbeTranslator asks, and where BpfFull::arguments has them.
constexpr auto kFetchedArguments = std::to_array<std::pair<std::string_view, uint32_t>>({
    {"caller", kBpfReturnAddress},
    {"__probe_ret_ip", kBpfReturnAddress},
    {"ptr", 0},
    {"second", 1},
    {"start", 0},
    {"end", 1},
    {"new_page", 0},
    {"page", 1},
});
// These follow, in the order of BpfProbes::Translate.
constexpr auto kOtherFetchedFields = std::to_array<std::string_view>(
    {"size", "area_size", "area_flags", "site0", "gfp", "count", "array", "cache", "object_size",
     "slot_size", "result", "elements"});

struct ProbeArguments {
  uint32_t gfp = kBpfNone;
  uint32_t count = kBpfNone;
  uint32_t array = kBpfNone;
};

// From 0. See probes/probe_points.h.
ProbeArguments ArgumentsOfProbe(ProbeEvent event, uint32_t page_array) {
  switch (event) {
    case ProbeEvent::kVmalloc:
      return {.gfp = VmallocAreaFunction() ? 1U : 4U};
    case ProbeEvent::kSlabAllocBulk:
      return {1, 2, 3};
    case ProbeEvent::kSlabFreeBulk:
      return {.count = 1, .array = 2};
    case ProbeEvent::kPageAllocBulk:
      return {0, 3, page_array};
    case ProbeEvent::kPageAllocContig:
      return {.gfp = 3};
    default:
      return {};
  }
}

uint32_t PageArrayArgument(const BpfTypes& types) {
  for (const std::string_view function : ProbedFunctions(ProbeEvent::kPageAllocBulk)) {
    const uint32_t count = types.ParameterCount(std::string(function)).value_or(0);
    if (count == 5 || count == 6) return count - 1;
  }
  throw Error("BPF: the arguments of bulk page allocation are unknown; use --backend perf");
}

Schema SchemaOfFetched() {
  Schema schema;
  for (const auto& [name, index] : kFetchedArguments) schema.fields.push_back({std::string(name)});
  for (const std::string_view name : kOtherFetchedFields) {
    schema.fields.push_back({std::string(name)});
  }
  schema.fields.back().kind = FieldKind::kUnsignedArray;
  return schema;
}

}  // namespace

std::optional<BpfConfig> BpfCallConvention(const BpfTypes& types) {
  const auto word = [&](const char* name) { return types.Offset("pt_regs", name) / 8; };
  BpfConfig config{};
  if (types.FindOffset("pt_regs", "orig_ax")) {
    std::ranges::transform(std::array{"di", "si", "dx", "cx", "r8", "r9"},
                           config.argument_registers, word);
    config.result_register = word("ax");
    config.link_register = kBpfNone;
    config.ninth_argument_offset = 24;
  } else if (types.FindOffset("pt_regs", "orig_x0")) {
    config.result_register = word("regs");
    for (uint32_t i = 0; i < kBpfRegisterArguments; ++i) {
      config.argument_registers[i] = config.result_register + i;
    }
    config.link_register = config.result_register + 30;
  } else {
    return std::nullopt;
  }
  config.stack_register = word("sp");
  return config;
}

BpfProbes::BpfProbes(const Tracefs& tracefs, const RecordingPlan& plan, const EnumLookup& enums,
                     const BpfTypes& types, BpfSession& session, uint32_t first_source,
                     SchemaId first_id)
    : session_(session),
      set_(tracefs, plan.probes, 8, KprobeSet::Reader::kBpf),
      translator_(ProbeSchemas(tracefs, set_.seen(), first_id, 8, enums), sysconf(_SC_PAGESIZE), 8,
                  UINT64_MAX),
      first_source_(first_source),
      fetched_(SchemaOfFetched()) {
  if (plan.events.empty() && !plan.faults && set_.kprobes().empty()) {
    throw Error("--vmalloc: " + set_.refused().at(0).reason);
  }
  const BpfConfig convention = BpfCallConvention(types).value();
  for (const Kprobe& kprobe : set_.kprobes()) {
    if (kprobe.event == ProbeEvent::kPageAllocBulk) page_array_argument_ = PageArrayArgument(types);
    const ProbeArguments arguments = ArgumentsOfProbe(kprobe.event, page_array_argument_);
    BpfConfig config = convention;
    config.source = first_source + static_cast<uint32_t>(attachments_.size());
    config.stack = kprobe.planned.stack;
    config.awaits_return = kprobe.part == Kprobe::Part::kEntry;
    config.array_argument = arguments.array;
    config.count_argument = arguments.count;
    config.array_at_entry = kprobe.event != ProbeEvent::kSlabAllocBulk;
    config.reads_area = kprobe.event == ProbeEvent::kVmalloc && VmallocAreaFunction();
    config.cache_argument = kBpfNone;
    if (kprobe.event == ProbeEvent::kSlabAllocBulk) ConfigureBpfCache(types, 0, true, config);
    Attach(tracefs, kprobe, config, plan.online_cpus.front());
  }
  set_.group().Unlock();
}

// The program runs on every CPU, whatever becomes of the one that the event names.
void BpfProbes::Attach(const Tracefs& tracefs, const Kprobe& kprobe, BpfConfig config,
                       uint32_t cpu) {
  UniqueFd program = session_.LoadProbe(kprobe.part == Kprobe::Part::kReturn, config);
  const std::string name = kprobe.planned.system + ":" + kprobe.planned.name;
  const uint64_t id = ParseDecimal(Trim(tracefs.Read(EventPath(name, "id")))).value_or(0);
  UniqueFd event = TryOpenPerfEvent(MakePerfAttr(PERF_TYPE_TRACEPOINT, id, false), kPerfAnyTask,
                                    static_cast<int>(cpu));
  if (!event || ioctl(event.get(), PERF_EVENT_IOC_SET_BPF, program.get()) != 0) {
    throw SystemError(fmt::format("BPF: attaching to {}", InfoOf(kprobe.event).calls), errno,
                      "use --backend perf, or --no-probes");
  }
  attachments_.push_back({std::move(program), std::move(event), config.instance});
}

// For each kprobe: the calls for which it did not run, or did and the kernel skipped its program.
// Calls go on while the counters are read, so there are two bounds.
std::vector<int64_t> BpfProbes::CountMisses(bool at_most) const {
  std::map<std::string, KprobeGroup::Counts> counts;
  if (!at_most) counts = set_.group().ReadCounts();
  std::vector<int64_t> misses;
  for (const Attachment& attachment : attachments_) {
    misses.push_back(-static_cast<int64_t>(
        __atomic_load_n(&session_.shared().runs[attachment.instance], __ATOMIC_ACQUIRE)));
  }
  if (at_most) counts = set_.group().ReadCounts();
  for (size_t i = 0; i < misses.size(); ++i) {
    const KprobeGroup::Counts& one = counts[set_.kprobes()[i].planned.name];
    misses[i] += static_cast<int64_t>(one.hits + (KernelCountsFaultsAsMisses() ? 0 : one.misses));
  }
  return misses;
}

std::vector<BlindSpot> BpfProbes::blind_spots() const {
  std::vector<BlindSpot> spots = set_.refused();
  if (baseline_.empty()) return spots;
  const std::vector<int64_t> misses = CountMisses(false);
  for (const ProbeEvent event : set_.seen()) {
    int64_t calls = 0;
    for (size_t i = 0; i < misses.size(); ++i) {
      if (set_.kprobes()[i].event == event) calls = std::max(calls, misses[i] - baseline_[i]);
    }
    const auto unread = unread_.find(event);
    const uint64_t objects =
        translator_.missed(event) + (unread != unread_.end() ? unread->second : 0);
    if (calls == 0 && objects == 0) continue;
    spots.push_back({std::string(InfoOf(event).name()),
                     calls != 0 ? "the kernel skips a kprobe while another runs on that CPU, or "
                                  "when too many calls are under way"
                                : "some objects were not in an array that could be read",
                     static_cast<uint64_t>(calls) + objects});
  }
  return spots;
}

void BpfProbes::Take(const BpfRecord& record, uint64_t time_ns, EventReceiver& receiver) {
  const BpfFull& full = record.full();
  const Kprobe& kprobe = set_.kprobes()[full.source - first_source_];
  const CallKey key(kprobe.event, full.brief.address);
  if (full.kind == kBpfArrayPiece) {
    std::vector<uint64_t>& array = arrays_[key];
    if (full.arguments[0] == 0) array.clear();
    if (full.arguments[0] == array.size()) {
      array.insert(array.end(), record.words().begin(), record.words().end());
    }
    return;
  }
  auto array = arrays_.extract(key);
  std::vector<uint64_t> elements = array ? std::move(array.mapped()) : std::vector<uint64_t>();
  parts_.time_ns = time_ns;
  parts_.cpu = full.cpu;
  parts_.task = TaskOfBpfRecord(full.brief);
  if (full.kind == kBpfReturn) return Return(kprobe, key, full, std::move(elements), receiver);
  Call call{{record.without_words().begin(), record.without_words().end()}, std::move(elements)};
  if (kprobe.part == Kprobe::Part::kEntry) {
    // Only those whose return was missed pile up.
    constexpr size_t kMostCalls = 4096;
    if (calls_.size() == kMostCalls) calls_.erase(calls_.begin());
    calls_[key] = std::move(call);
  } else if (kprobe.event != ProbeEvent::kVfree || full.arguments[0] != 0) {
    Translate(kprobe, kprobe.part, call, receiver);
  }
}

void BpfProbes::Return(const Kprobe& kprobe, const CallKey& key, const BpfFull& full,
                       std::vector<uint64_t> elements, EventReceiver& receiver) {
  auto entry = calls_.extract(key);
  if (!entry) {
    // Unless its task has a call under way, it began before the recording or is counted as missed.
    unread_[kprobe.event] += std::erase_if(calls_, [&](const auto& other) {
      return other.first.first == kprobe.event && !parts_.task.other &&
             BpfRecord(other.second.record).full().brief.who == full.brief.who;
    });
    return;
  }
  Call& call = entry.mapped();
  result_ = full.arguments[kBpfResult];
  const bool returns_int =
      kprobe.event == ProbeEvent::kSlabAllocBulk || kprobe.event == ProbeEvent::kPageAllocContig;
  if (returns_int) result_ &= UINT32_MAX;
  if (kprobe.event == ProbeEvent::kSlabAllocBulk) {
    call.elements = std::move(elements);
    Translate(kprobe, Kprobe::Part::kWhole, call, receiver);
    return;
  }
  Translate(kprobe, Kprobe::Part::kEntry, call, receiver);
  call.elements = std::move(elements);
  Translate(kprobe, Kprobe::Part::kReturn, call, receiver);
}

// Hands the call over as the kprobe of another backend would have fetched it.
void BpfProbes::Translate(const Kprobe& kprobe, Kprobe::Part part, const Call& call,
                          EventReceiver& receiver) {
  const BpfRecord record(call.record);
  const BpfFull& full = record.full();
  const ProbeArguments arguments = ArgumentsOfProbe(kprobe.event, page_array_argument_);
  const auto argument = [&](uint32_t index) -> uint64_t {
    return index == kBpfNone ? 0 : full.arguments[index];
  };
  const uint64_t count = argument(arguments.count) & UINT32_MAX;
  if (argument(arguments.array) != 0 && part != Kprobe::Part::kEntry && count <= INT32_MAX) {
    unread_[kprobe.event] += count - std::min<uint64_t>(count, call.elements.size());
  }
  parts_.widened.clear();
  for (const uint64_t element : call.elements) {
    for (int shift = 0; shift < 64; shift += 8)
      parts_.widened += static_cast<char>(element >> shift);
  }
  parts_.strings = {BpfCacheName(full), parts_.widened};
  parts_.values.clear();
  for (const auto& [name, index] : kFetchedArguments) parts_.values.push_back(argument(index));
  if (kprobe.event == ProbeEvent::kVmalloc && VmallocAreaFunction()) {
    parts_.values.insert(parts_.values.end(), {0, full.area[kVmSizeWord], full.area[kVmFlagsWord],
                                               full.area[kVmCallerWord]});
  } else {
    parts_.values.insert(parts_.values.end(), {argument(0), 0, 0, argument(kBpfNinthArgument)});
  }
  // An allocation names its cache by the first string, and a free by its address.
  const uint64_t cache = kprobe.event == ProbeEvent::kSlabFreeBulk ? argument(0) : 0;
  parts_.values.insert(parts_.values.end(),
                       {argument(arguments.gfp), count, argument(arguments.array), cache,
                        full.object_size, full.size, result_, 1});
  AssignBpfFrames(parts_.kernel_stack, record.kernel_frames());
  AssignBpfFrames(parts_.user_stack, record.user_frames());
  translator_.Translate({kprobe.event, part}, fetched_, parts_.View(), receiver);
}

}  // namespace kmem
