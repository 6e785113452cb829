#include "kmem/writer/objects/archiving_sink.h"

#include "kmem/symbolizer/elf/image_mapping.h"
#include "kmem/symbolizer/elf/kallsyms_fit.h"
#include "kmem/writer/objects/held_files.h"
#include "kmem/writer/objects/object_queue.h"
#include "kmem/writer/objects/touched_objects.h"

namespace kmem {
namespace {

constexpr size_t kRecordsBetweenCompactions = 4096;

}  // namespace

struct ArchivingSink::State {
  explicit State(const ArchiveOptions& options)
      : live(options.mode == ArchiveOptions::Mode::kLive),
        policy(options.policy),
        given_history(options.history),
        queue(options, held) {}

  std::optional<uint64_t> UnixTime(uint64_t time_ns) const {
    const std::optional<WallClock>& clock = facts.recording.wall_clock;
    if (!clock || time_ns <= facts.recording.start_ns.value_or(0)) return std::nullopt;
    return clock->unix_ns + (time_ns - clock->time_ns);
  }

  void Identify(HistoryRecord& record) {
    auto* mapping = std::get_if<Mapping>(&record.what);
    if (mapping == nullptr || !MapsCode(*mapping) || !mapping->object_id.empty()) return;
    mapping->object_id = held.Identify(*mapping, UnixTime(record.time_ns));
    if (policy == ObjectPolicy::kNone) held.Release(mapping->object_id);
  }

  const bool live;
  const ObjectPolicy policy;
  const History* const given_history;
  HeldFiles held;
  ObjectQueue queue;
  Facts facts;
  SchemaSet schemas;
  History history;
  bool has_kernel_symbols = false;
};

ArchivingSink::ArchivingSink(Sink& next, const ArchiveOptions& options)
    : ForwardingSink(next), state_(std::make_unique<State>(options)) {}

ArchivingSink::~ArchivingSink() = default;

void ArchivingSink::Hold(const Mapping& mapping) {
  if (!MapsCode(mapping)) return;
  try {
    state_->held.Hold(mapping);
  } catch (const Error&) {
    // A file that cannot be read now is tried again, and reported, if an event touches it.
    return;
  }
}

bool ArchivingSink::CopySome() { return state_->queue.Step(next()); }

void ArchivingSink::StartSegment(Sink& next) {
  set_next(next);
  state_->queue.Reset();
}

void ArchivingSink::SetFacts(const Facts& facts) {
  state_->facts = facts;
  if (state_->live) state_->held.GuessRoots(facts.recording.scope.command);
  state_->queue.set_release(facts.target.release.value_or(""));
  next().SetFacts(facts);
}

void ArchivingSink::AddSchemas(std::span<const Schema> schemas) {
  for (const Schema& schema : schemas) state_->schemas.Add(schema);
  next().AddSchemas(schemas);
}

void ArchivingSink::AddSymbols(const SymbolListing& listing) {
  state_->has_kernel_symbols = state_->has_kernel_symbols || ListsKernel({&listing, 1});
  next().AddSymbols(listing);
}

void ArchivingSink::AddHistory(std::span<const HistoryRecord> records) {
  std::vector<HistoryRecord> identified;
  if (state_->live) {
    identified.assign(records.begin(), records.end());
    for (HistoryRecord& record : identified) state_->Identify(record);
    records = identified;
  }
  for (const HistoryRecord& record : records) state_->history.Add(record);
  next().AddHistory(records);
}

void ArchivingSink::AddEvents(const Batch& batch) {
  next().AddEvents(batch);
  State& state = *state_;
  const TouchListener listener{
      [&state](const ModuleLoad& module) { state.queue.WantModule(module); },
      [&state](const Mapping& code, int32_t pid) { state.queue.WantMapping(code, pid); }};
  FindTouchedObjects(batch, state.schemas, state.history, listener);
  if (state.given_history != nullptr) {
    FindTouchedObjects(batch, state.schemas, *state.given_history, listener);
  }
  if (state.live) state.queue.WantKernel(state.facts.target, state.has_kernel_symbols);
  state.held.ReleaseIdle();
  if (state.history.records_since_compaction() > kRecordsBetweenCompactions) {
    state.history.Compact();
  }
}

// They have no user stacks, and a module that is gone has only its symbols left to give.
void ArchivingSink::AddCarried(const Batch& batch) {
  next().AddCarried(batch);
  State& state = *state_;
  state.history.Compact();  // So that what is loaded now holds for their earlier times too.
  FindTouchedObjects(batch, state.schemas, state.history,
                     {[&state](const ModuleLoad& module) { state.queue.WantModule(module); },
                      [](const Mapping& /*code*/, int32_t /*pid*/) {}});
}

void ArchivingSink::Finish() {
  state_->queue.WantKernel(state_->facts.target, state_->has_kernel_symbols);
  while (CopySome()) {
  }
  std::vector<Notice>& recorded = state_->facts.recording.notices;
  const size_t before = recorded.size();
  for (const Notice& notice : notices()) {
    if (notice.kind == "object_assumed") AddNotice(recorded, notice);
  }
  if (recorded.size() != before) next().SetFacts(state_->facts);
  next().Finish();
}

std::vector<Notice> ArchivingSink::notices() const { return state_->queue.notices(); }

}  // namespace kmem
