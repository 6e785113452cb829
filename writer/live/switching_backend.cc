#include "kmem/writer/live/switching_backend.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

#include "kmem/format/text.h"
#include "kmem/writer/live/ftrace/tracefs_backend.h"
#include "kmem/writer/live/kernel/proc_scan.h"
#include "kmem/writer/live/kernel/target_facts.h"
#include "kmem/writer/live/memory_budget.h"
#include "kmem/writer/live/task_scope.h"

namespace kmem {
namespace {

// Both backends run for a moment. This passes on what one of them gives on its side of the cut.
class OneSideOfCut : public EventReceiver {
 public:
  // `schemas` are what `next` knows for each id of the backend's; null before the cut.
  OneSideOfCut(EventReceiver& next, uint64_t cut_ns, const std::vector<const Schema*>* schemas)
      : next_(next), cut_ns_(cut_ns), schemas_(schemas) {}

  void Ignore(int32_t tid) { ignored_tid_ = tid; }

  Collector::Likeness OnEvent(const Schema& schema, const NewEvent& event) override {
    if (!Passes(event.time_ns) || event.task.tid == ignored_tid_) return {};
    return next_.OnEvent(Known(schema), event);
  }
  bool OnEventLike(const Schema& schema, const Collector::Likeness& likeness, uint64_t time_ns,
                   uint32_t cpu, const Task& task, uint64_t address) override {
    return !Passes(time_ns) || task.tid == ignored_tid_ ||
           next_.OnEventLike(Known(schema), likeness, time_ns, cpu, task, address);
  }
  void OnRecord(HistoryRecord record) override {
    if (Passes(record.time_ns)) next_.OnRecord(std::move(record));
  }
  void OnModuleLoad(uint64_t time_ns, std::string_view name) override {
    if (Passes(time_ns)) next_.OnModuleLoad(time_ns, name);
  }
  void OnNotice(const Notice& notice) override { next_.OnNotice(notice); }
  void OnCgroupChange(const CgroupChange& change) override {
    if (Passes(change.time_ns)) next_.OnCgroupChange(change);
  }
  void OnReopened() override { next_.OnReopened(); }

 private:
  bool Passes(uint64_t time_ns) const { return (time_ns > cut_ns_) == (schemas_ != nullptr); }
  const Schema& Known(const Schema& schema) const {
    return schemas_ != nullptr ? *(*schemas_)[schema.id] : schema;
  }

  EventReceiver& next_;
  uint64_t cut_ns_;
  const std::vector<const Schema*>* schemas_;
  std::optional<int32_t> ignored_tid_;
};

// The same recording, begun in its middle.
RecordingPlan PlanFromNowOn(RecordingPlan plan) {
  plan.online_cpus = ReadOnlineCpus();
  if (plan.all_cpus) plan.cpus = plan.online_cpus;
  if (plan.buffer_bytes) {
    plan.buffer_bytes =
        std::min(*plan.buffer_bytes, LargestBufferBytes(plan, MemoryBudget::Read()));
  }
  if (plan.pids.empty()) return plan;
  TaskScope scope(plan.pids, std::nullopt);
  scope.AdoptDescendants();
  plan.pids = ListProcesses();
  std::erase_if(plan.pids, [&](int32_t pid) { return !scope.Contains(pid); });
  plan.from_exec = false;
  plan.other_tasks = true;  // Only the recorder knows the whole scope by now, so it must pick.
  return plan;
}

class SwitchingBackend final : public Backend {
 public:
  SwitchingBackend(std::unique_ptr<Backend> perf, Tracefs tracefs, RecordingPlan plan,
                   EnumLookup enums)
      : active_(std::move(perf)),
        tracefs_(std::move(tracefs)),
        plan_(std::move(plan)),
        enums_(std::move(enums)),
        schemas_(active_->schemas()) {}

  ~SwitchingBackend() override {
    if (closer_.joinable()) closer_.join();
  }

  std::string name() const override { return active_->name(); }
  std::string clock() const override { return active_->clock(); }
  const std::vector<Schema>& schemas() const override { return schemas_; }
  std::vector<Notice> notices() const override { return active_->notices(); }
  std::vector<std::string> muted_events() const override { return active_->muted_events(); }
  bool StartRecords() override { return active_->StartRecords(); }
  void Start() override { active_->Start(); }
  std::vector<int> descriptors() const override { return active_->descriptors(); }
  uint64_t patience_ns() const override { return active_->patience_ns(); }

  uint64_t Now() const override {
    const std::lock_guard lock(switching_);
    return active_->Now();
  }

  void Drain(uint64_t until_ns, EventReceiver& receiver) override {
    if (cut_ns_) {
      OneSideOfCut after(receiver, *cut_ns_, &schemas_by_new_id_);
      active_->Drain(until_ns, after);
      return;
    }
    active_->Drain(until_ns, receiver);
    if (!active_->muted_events().empty() && !std::exchange(tried_, true)) Switch(receiver);
  }

  void Stop(EventReceiver& receiver) override {
    OneSideOfCut after(receiver, cut_ns_.value_or(0), &schemas_by_new_id_);
    active_->Stop(cut_ns_ ? after : receiver);
  }

 private:
  // Null if it cannot be had, or could not go on in the same capture.
  std::unique_ptr<Backend> StartSuccessor() {
    try {
      std::unique_ptr<Backend> next = MakeTracefsBackend(tracefs_, PlanFromNowOn(plan_), enums_);
      if (clock() != "monotonic" || next->clock() != clock()) return nullptr;
      for (const Schema& schema : next->schemas()) {
        const auto known = std::find_if(schemas_.begin(), schemas_.end(), [&](const Schema& one) {
          return one.name == schema.name && one.fields == schema.fields;
        });
        if (known == schemas_.end()) return nullptr;
        schemas_by_new_id_.push_back(&*known);
      }
      next->Start();
      return next;
    } catch (const Error&) {
      return nullptr;  // Perf goes on, and keeps reporting the loss.
    }
  }

  void Switch(EventReceiver& receiver) {
    std::unique_ptr<Backend> other = StartSuccessor();
    if (!other) return;
    const uint64_t cut_ns = Now();
    OneSideOfCut before(receiver, cut_ns, nullptr);
    before.Ignore(gettid());  // Else the new buffers would top the list of leaks.
    active_->Stop(before);
    for (const Notice& notice : active_->notices()) receiver.OnNotice(notice);
    receiver.OnRecord({cut_ns, Loss{.cpu = kUnknownCpu}});
    receiver.OnNotice(
        {"backend_changed",
         fmt::format("the recorder went over to tracefs at {} s, so no BPF program hid any event "
                     "after that",
                     FormatSeconds(cut_ns))});
    receiver.OnReopened();
    cut_ns_ = cut_ns;
    const std::lock_guard lock(switching_);
    std::swap(active_, other);
    // Closing a tracepoint waits for RCU, which is too slow for the draining thread.
    closer_ = std::thread([perf = std::move(other)]() mutable { perf.reset(); });
  }

  std::unique_ptr<Backend> active_;
  mutable std::mutex switching_;  // Other threads ask for the time.
  Tracefs tracefs_;
  RecordingPlan plan_;
  EnumLookup enums_;
  std::vector<Schema> schemas_;
  std::vector<const Schema*> schemas_by_new_id_;
  std::optional<uint64_t> cut_ns_;
  bool tried_ = false;
  std::thread closer_;
};

}  // namespace

std::unique_ptr<Backend> MakeSwitchingBackend(std::unique_ptr<Backend> perf, const Tracefs& tracefs,
                                              const RecordingPlan& plan, EnumLookup enums) {
  return std::make_unique<SwitchingBackend>(std::move(perf), tracefs, plan, std::move(enums));
}

}  // namespace kmem
