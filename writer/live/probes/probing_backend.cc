#include "kmem/writer/live/probes/probing_backend.h"

#include <unistd.h>

#include "kmem/writer/decode/ring_page.h"
#include "kmem/writer/decode/tracepoint_format.h"
#include "kmem/writer/live/probes/probe_points.h"
#include "kmem/writer/live/probes/probe_translator.h"

namespace kmem {
namespace {

std::optional<ValueNames> GfpNamesOfKernel(const Tracefs& tracefs, uint32_t word_bytes,
                                           const EnumLookup& enums) {
  const TracepointFormat format("kmem", tracefs.EventFormat("kmem:kmalloc"), 0,
                                {.word_bytes = word_bytes}, enums);
  const std::optional<uint32_t> field = format.schema().FieldIndex("gfp_flags");
  return field ? format.schema().fields[*field].names : std::nullopt;
}

class ProbingBackend final : public Backend, private EventReceiver {
 public:
  ProbingBackend(const Tracefs& tracefs, RecordingPlan plan, const EnumLookup& enums,
                 const BackendMaker& make)
      : word_bytes_(ParseHeaderPage(tracefs.Read("events/header_page")).word_bytes),
        set_(tracefs, plan.probes, word_bytes_) {
    for (const Kprobe& kprobe : set_.kprobes()) plan.events.push_back(kprobe.planned);
    if (plan.events.empty() && !plan.faults) throw Error("--vmalloc: " + set_.refused()[0].reason);
    plan.probes.clear();
    inner_ = make(plan);
    set_.group().Unlock();

    SchemaId next_id = 0;
    for (const Schema& schema : inner_->schemas()) {
      next_id = std::max(next_id, schema.id + 1);
      kprobe_by_schema_.resize(next_id);
      for (const Kprobe& kprobe : set_.kprobes()) {
        if (schema.name == kprobe.planned.system + ":" + kprobe.planned.name) {
          kprobe_by_schema_[schema.id] = &kprobe;
        }
      }
      if (kprobe_by_schema_[schema.id] == nullptr) schemas_.push_back(schema);
    }
    std::vector<Schema> made = ProbeSchemas(tracefs, set_.seen(), next_id, word_bytes_, enums);
    schemas_.insert(schemas_.end(), made.begin(), made.end());
    translator_.emplace(std::move(made), sysconf(_SC_PAGESIZE), word_bytes_);
  }

  std::string name() const override { return inner_->name(); }
  std::string clock() const override { return inner_->clock(); }
  uint64_t Now() const override { return inner_->Now(); }
  const std::vector<Schema>& schemas() const override { return schemas_; }
  std::vector<Notice> notices() const override { return inner_->notices(); }
  bool kernel_keeps_scope() const override { return inner_->kernel_keeps_scope(); }
  std::vector<std::string> muted_events() const override { return inner_->muted_events(); }
  bool StartRecords() override { return inner_->StartRecords(); }
  void Start() override { inner_->Start(); }
  std::vector<int> descriptors() const override { return inner_->descriptors(); }
  uint64_t patience_ns() const override { return inner_->patience_ns(); }

  std::vector<BlindSpot> blind_spots() const override {
    std::vector<BlindSpot> spots = set_.refused();
    std::map<std::string, KprobeGroup::Counts> counts;
    if (!KernelCountsFaultsAsMisses()) counts = set_.group().ReadCounts();
    for (const ProbeEvent event : set_.seen()) {
      uint64_t calls = 0;
      for (const Kprobe& kprobe : set_.kprobes()) {
        if (kprobe.event == event) calls = std::max(calls, counts[kprobe.planned.name].misses);
      }
      const uint64_t objects = translator_->missed(event);
      if (calls + objects == 0) continue;
      spots.push_back({std::string(InfoOf(event).name()),
                       objects != 0 ? "a kprobe reads only the first 128 elements of an array; the "
                                      "BPF backend reads all"
                                    : "the kernel skips a kprobe while another runs on that CPU, "
                                      "or when too many calls are under way",
                       calls + objects});
    }
    return spots;
  }

  void Drain(uint64_t until_ns, EventReceiver& receiver) override {
    next_ = &receiver;
    inner_->Drain(until_ns, *this);
  }
  void Stop(EventReceiver& receiver) override {
    next_ = &receiver;
    inner_->Stop(*this);
  }

 private:
  Collector::Likeness OnEvent(const Schema& schema, const NewEvent& event) override {
    const Kprobe* kprobe = kprobe_by_schema_[schema.id];
    if (kprobe == nullptr) return next_->OnEvent(schema, event);
    translator_->Translate(*kprobe, schema, event, *next_);
    return {};
  }
  bool OnEventLike(const Schema& schema, const Collector::Likeness& likeness, uint64_t time_ns,
                   uint32_t cpu, const Task& task, uint64_t address) override {
    return kprobe_by_schema_[schema.id] == nullptr &&
           next_->OnEventLike(schema, likeness, time_ns, cpu, task, address);
  }
  void OnRecord(HistoryRecord record) override {
    if (std::holds_alternative<Loss>(record.what)) translator_->ForgetCalls();
    next_->OnRecord(std::move(record));
  }
  void OnModuleLoad(uint64_t time_ns, std::string_view module) override {
    next_->OnModuleLoad(time_ns, module);
  }
  void OnCgroupChange(const CgroupChange& change) override { next_->OnCgroupChange(change); }
  void OnNotice(const Notice& notice) override { next_->OnNotice(notice); }
  void OnReopened() override { next_->OnReopened(); }

  uint32_t word_bytes_;
  KprobeSet set_;
  std::unique_ptr<Backend> inner_;  // It must let go of the kprobes before they can be removed.
  std::vector<Schema> schemas_;
  std::vector<const Kprobe*> kprobe_by_schema_;
  std::optional<ProbeTranslator> translator_;
  EventReceiver* next_ = nullptr;
};

}  // namespace

std::vector<Schema> ProbeSchemas(const Tracefs& tracefs, const std::vector<ProbeEvent>& events,
                                 SchemaId first_id, uint32_t word_bytes, const EnumLookup& enums) {
  const std::optional<ValueNames> gfp_names = GfpNamesOfKernel(tracefs, word_bytes, enums);
  std::vector<Schema> schemas;
  schemas.reserve(events.size());
  for (const ProbeEvent event : events) {
    schemas.push_back(ProbeSchema(event, first_id++, word_bytes, gfp_names));
  }
  return schemas;
}

std::unique_ptr<Backend> AddKprobes(const Tracefs& tracefs, RecordingPlan plan,
                                    const EnumLookup& enums, const BackendMaker& make) {
  if (plan.probes.empty()) return make(plan);
  return std::make_unique<ProbingBackend>(tracefs, std::move(plan), enums, make);
}

}  // namespace kmem
