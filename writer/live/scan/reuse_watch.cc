#include "kmem/writer/live/scan/reuse_watch.h"

#include <poll.h>

#include <algorithm>

#include "kmem/writer/live/memory_budget.h"
#include "kmem/writer/live/recording_plan.h"

namespace kmem {

ReuseWatch::ReuseWatch(const Tracefs& tracefs, const std::vector<uint32_t>& online_cpus) {
  RecordingPlan plan = MakeRecordingPlan(
      tracefs, {.probes = false, .stacks = RecordOptions::Stacks::kNone, .system_wide = true},
      std::nullopt, online_cpus);
  // What is freed and not taken again, the scan sees for itself, but for per-CPU memory.
  std::erase_if(plan.events, [](const PlannedEvent& event) {
    const bool frees = event.name.find("free") != std::string::npos;
    return !event.tracks_lifetimes || frees != (event.system == "percpu");
  });
  plan.buffer_bytes = std::min<uint64_t>(LargestBufferBytes(plan, MemoryBudget::Read()), 2 << 20);
  std::vector<Notice> unused;
  backend_ =
      ChooseBackend(tracefs, plan, RecordOptions::BackendChoice::kAutomatic, nullptr, unused);
}

ReuseWatch::~ReuseWatch() { Stop(); }

// The thread has the priority of the draining thread, which starts it.
void ReuseWatch::Start() {
  backend_->Start();
  thread_ = std::thread([this] {
    try {
      while (!stopping_) {
        poll(nullptr, 0, 10);
        backend_->Drain(backend_->Now(), *this);
      }
      backend_->Stop(*this);
    } catch (const Error&) {
      whole_ = false;
    }
  });
}

void ReuseWatch::Listen(Listener listener) {
  const std::lock_guard lock(mutex_);
  listener_ = std::move(listener);
  for (const Reuse& reuse : std::exchange(gathered_, {})) listener_(reuse);
}

bool ReuseWatch::Stop() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
  return whole_;
}

Collector::Likeness ReuseWatch::OnEvent(const Schema& schema, const NewEvent& event) {
  constexpr size_t kMostGathered = size_t{1} << 19;
  constexpr uint64_t kLargestOrder = 18;
  if (!schema.address_field) return {};
  Reuse reuse{ScanKind::kSlab, 1, event.values[*schema.address_field]};
  if (const std::optional<uint32_t> order = schema.FieldIndex("order")) {
    reuse.kind = ScanKind::kPage;
    reuse.size <<= std::min(event.values[*order], kLargestOrder);
  } else if (schema.name.starts_with("percpu:")) {
    reuse.kind = ScanKind::kPercpu;
  }
  const std::lock_guard lock(mutex_);
  if (listener_) {
    listener_(reuse);
  } else if (gathered_.size() < kMostGathered) {
    gathered_.push_back(reuse);
  } else {
    whole_ = false;
  }
  return {};
}

// A loss with no count is perf's suspicion when a BPF program comes or goes, as the recording's do.
void ReuseWatch::OnRecord(HistoryRecord record) {
  const auto* loss = std::get_if<Loss>(&record.what);
  if (loss != nullptr && loss->count) whole_ = false;
}

}  // namespace kmem
