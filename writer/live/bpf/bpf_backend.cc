#include "kmem/writer/live/bpf/bpf_backend.h"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>

#include "kmem/writer/live/bpf/bpf_losses.h"
#include "kmem/writer/live/bpf/bpf_reader.h"
#include "kmem/writer/live/kernel/proc_scan.h"
#include "kmem/writer/live/memory_budget.h"
#include "kmem/writer/live/perf/perf_backend.h"
#include "kmem/writer/live/probes/probing_backend.h"

namespace kmem {
namespace {

// Their fields are their arguments, or those of a cache or a page.
constexpr auto kBpfTracepoints = std::to_array<std::string_view>(
    {"kmalloc", "kmalloc_node", "kmem_cache_alloc", "kmem_cache_alloc_node", "kfree",
     "kmem_cache_free", "mm_page_alloc", "mm_page_free", "mm_page_free_batched",
     "percpu_alloc_percpu", "percpu_free_percpu", "alloc_vmap_area", "free_vmap_area_noflush"});

bool IsForBpf(const PlannedEvent& event) {
  return event.tracks_lifetimes && event.filter.empty() &&
         std::find(kBpfTracepoints.begin(), kBpfTracepoints.end(), event.name) !=
             kBpfTracepoints.end();
}

// It is rare, ends no lifetime, and has a field that only the kernel can work out.
bool IsFallbackEvent(const PlannedEvent& event) { return event.name == "mm_page_alloc_extfrag"; }

bool BpfTakesAllOf(const RecordingPlan& plan) {
  return !plan.faults &&
         std::all_of(plan.events.begin(), plan.events.end(), [](const PlannedEvent& event) {
           return IsForBpf(event) || IsFallbackEvent(event);
         });
}

void RequireBpfConditions() {
  if (InNestedPidNamespace()) {
    throw Error("BPF: the programs do not know this pid namespace's numbers; use --backend perf");
  }
  constexpr uint64_t kLoadingBytes = 24 << 20;  // The kernel's BTF, twice, and the verifier's work.
  if (MemoryBudget::Read().shortage(kLoadingBytes)) {
    throw Error("BPF: too little memory is left to load the programs; use --backend perf");
  }
}

class BpfBackend final : public Backend, private EventReceiver {
 public:
  BpfBackend(const Tracefs& tracefs, const RecordingPlan& plan, const EnumLookup& enums,
             const KernelKnowledge& kernel, const BpfTypes& types)
      : perf_has_little_(BpfTakesAllOf(plan)) {
    RecordingPlan rest = plan;
    std::erase_if(rest.events, IsForBpf);
    rest.probes.clear();
    rest.mappings = plan.needs_mappings();
    rest.few_events = perf_has_little_;
    has_fallbacks_ = std::any_of(rest.events.begin(), rest.events.end(), IsFallbackEvent);

    // Perf numbers its schemas from 0.
    auto next_id = static_cast<SchemaId>(rest.events.size() + (rest.faults ? 1 : 0));
    session_.emplace(plan, types, BpfBufferBytes(rest, MemoryBudget::Read()));
    for (const PlannedEvent& event : plan.events) {
      if (!IsForBpf(event)) continue;
      const std::string format = tracefs.EventFormat(event.system + ":" + event.name);
      AddTracepoint(event, {event.system, format, next_id++, {}, enums}, types, kernel.pages,
                    plan.sampling);
    }
    if (!plan.probes.empty()) {
      probes_.emplace(tracefs, plan, enums, types, *session_, tracepoints_.size(), next_id);
      schemas_.insert(schemas_.end(), probes_->schemas().begin(), probes_->schemas().end());
    }
    // Only now, or its watch would take our programs for another tracer's.
    perf_ = MakePerfBackend(tracefs, rest, enums);
    if (perf_->clock() != "monotonic") throw Error("BPF: perf events lack its clock");
    schemas_.insert(schemas_.end(), perf_->schemas().begin(), perf_->schemas().end());
    reader_.emplace(*session_, plan.cpus, tracepoints_, probes_ ? &*probes_ : nullptr,
                    kernel.symbols);
    losses_.emplace(*session_);
  }

  std::string name() const override { return "bpf"; }
  std::string clock() const override { return perf_->clock(); }
  uint64_t Now() const override { return perf_->Now(); }
  const std::vector<Schema>& schemas() const override { return schemas_; }
  bool kernel_keeps_scope() const override { return true; }
  uint64_t patience_ns() const override { return perf_->patience_ns(); }

  std::vector<Notice> notices() const override {
    std::vector<Notice> notices = perf_->notices();
    for (const Notice& notice : notices_) AddNotice(notices, notice);
    if (reader_->missing_stacks() != 0) {
      notices.push_back({"short_stacks", fmt::format("the kernel gave no stack for {} events",
                                                     reader_->missing_stacks())});
    }
    return notices;
  }

  std::vector<BlindSpot> blind_spots() const override {
    return probes_ ? probes_->blind_spots() : std::vector<BlindSpot>();
  }

  std::vector<int> descriptors() const override {
    std::vector<int> descriptors = perf_->descriptors();
    descriptors.push_back(session_->fd());
    return descriptors;
  }

  bool StartRecords() override {
    __atomic_store_n(&session_->shared().follows_forks, 1, __ATOMIC_SEQ_CST);
    return perf_->StartRecords();
  }
  void Start() override {
    __atomic_store_n(&session_->shared().follows_forks, 1, __ATOMIC_SEQ_CST);
    perf_->Start();
    losses_->Start();
    if (probes_) probes_->Start();
    __atomic_store_n(&session_->shared().records_events, 1, __ATOMIC_SEQ_CST);
  }

  void Drain(uint64_t until_ns, EventReceiver& receiver) override {
    BeginRound(receiver);
    perf_->Drain(until_ns, *this);
    EndRound(until_ns);
  }

  void Stop(EventReceiver& receiver) override {
    __atomic_store_n(&session_->shared().records_events, 0, __ATOMIC_SEQ_CST);
    usleep(1000);  // For the programs that are running.
    BeginRound(receiver);
    perf_->Stop(*this);
    EndRound(UINT64_MAX);
  }

 private:
  void AddTracepoint(const PlannedEvent& event, const TracepointFormat& format,
                     const BpfTypes& types, const PageLayout* pages,
                     const std::optional<Sampling>& sampling) {
    if (format.notice()) AddNotice(notices_, *format.notice());
    const bool allocates = event.name.find("free") == std::string::npos;
    const auto source = static_cast<uint32_t>(tracepoints_.size());
    schemas_.push_back(tracepoints_.emplace_back(format, types, pages).schema());
    BpfConfig config = tracepoints_.back().config();
    config.source = source;
    config.stack = event.stack;
    if (!event.sample_filter.empty() && sampling) {
      if (config.address_argument > 1) throw SampleRefusal(event.name);
      config.sample_mask = (1U << sampling->bits) - 1;
      config.sample_seed = static_cast<uint32_t>(sampling->seed);
      config.keeps_failures = allocates;
    }
    // Other unwinders follow frame pointers, which is quick enough.
    config.fingerprints = event.stack && types.FindOffset("pt_regs", "orig_ax") &&
                          types.FindOffset("unwind_state", "signal");
    session_->AddTracepoint(event.name, allocates, config);
  }

  // Perf's records come to the methods below, which first send on all that the rings have up to
  // their time.
  void BeginRound(EventReceiver& receiver) {
    next_ = &receiver;
    session_->ForgetWakeups();
    reader_->BeginRound();
  }
  void EndRound(uint64_t until_ns) {
    reader_->ReadUntil(until_ns, *next_);
    reader_->EndRound();
    losses_->Send(until_ns, Now(), *next_);
  }

  Task Judged(const Task& task) const {
    return session_->InScope(task.pid) ? task : Task{.other = true};
  }
  Collector::Likeness OnEvent(const Schema& schema, const NewEvent& event) override {
    reader_->ReadUntil(event.time_ns, *next_);
    NewEvent judged = event;
    judged.task = Judged(event.task);
    return next_->OnEvent(schema, judged);
  }
  bool OnEventLike(const Schema& schema, const Collector::Likeness& likeness, uint64_t time_ns,
                   uint32_t cpu, const Task& task, uint64_t address) override {
    reader_->ReadUntil(time_ns, *next_);
    return next_->OnEventLike(schema, likeness, time_ns, cpu, Judged(task), address);
  }
  void OnModuleLoad(uint64_t time_ns, std::string_view module) override {
    reader_->ReadUntil(time_ns, *next_);
    next_->OnModuleLoad(time_ns, module);
  }
  void OnCgroupChange(const CgroupChange& change) override {
    reader_->ReadUntil(change.time_ns, *next_);
    next_->OnCgroupChange(change);
  }
  void OnReopened() override { next_->OnReopened(); }

  // What blinds perf events hides no allocation or free here, and must not put them in doubt.
  void OnRecord(HistoryRecord record) override {
    const auto* loss = std::get_if<Loss>(&record.what);
    if (perf_has_little_ && loss != nullptr && !loss->count) return;
    reader_->ReadUntil(record.time_ns, *next_);
    next_->OnRecord(std::move(record));
  }
  void OnNotice(const Notice& notice) override {
    if (!perf_has_little_) {
      next_->OnNotice(notice);
    } else if (has_fallbacks_) {
      next_->OnNotice({"fallbacks_missed",
                       "CPU hotplug or another tracer may have hidden some mm_page_alloc_extfrag "
                       "events, which come through perf; no allocation or free is missing"});
    }
  }

  bool perf_has_little_;
  bool has_fallbacks_ = false;
  std::vector<BpfTracepoint> tracepoints_;
  std::optional<BpfSession> session_;
  std::optional<BpfProbes> probes_;
  std::unique_ptr<Backend> perf_;
  std::optional<BpfReader> reader_;
  std::optional<BpfLosses> losses_;
  std::vector<Schema> schemas_;
  std::vector<Notice> notices_;
  EventReceiver* next_ = nullptr;
};

}  // namespace

bool BpfSuits(const RecordingPlan& plan) {
  utsname system{};
  uname(&system);
  const std::string_view machine = system.machine;
  return (machine == "x86_64" || machine == "aarch64") && BpfTakesAllOf(plan) &&
         !plan.probes.empty();
}

std::unique_ptr<Backend> MakeBpfBackend(const Tracefs& tracefs, const RecordingPlan& plan,
                                        const EnumLookup& enums, const KernelLearner& learn) {
  RequireBpfConditions();
  const KernelKnowledge kernel = learn();
  if (plan.has_stacks() && kernel.symbols.empty()) {
    throw Error(
        "BPF: without /proc/kallsyms the programs' own frames cannot be told from the others; use "
        "--backend perf, or --no-stacks");
  }
  const BpfTypes types;
  const auto make = [&](const RecordingPlan& whole) -> std::unique_ptr<Backend> {
    return std::make_unique<BpfBackend>(tracefs, whole, enums, kernel, types);
  };
  return BpfCallConvention(types) ? make(plan) : AddKprobes(tracefs, plan, enums, make);
}

}  // namespace kmem
