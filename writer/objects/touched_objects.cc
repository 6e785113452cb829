#include "kmem/writer/objects/touched_objects.h"

#include <algorithm>
#include <boost/unordered/unordered_flat_set.hpp>

#include "kmem/symbolizer/elf/image_mapping.h"

namespace kmem {
namespace {

// It runs on the target for every event, so it looks at each shape and stack only once.
class TouchScan {
 public:
  TouchScan(const Batch& batch, const SchemaSet& schemas, const History& history,
            const TouchListener& listener)
      : batch_(batch), schemas_(schemas), history_(history), listener_(listener) {}

  void Run() {
    for (const Event& event : batch_.events) {
      if (event.time_ns >= modules_until_ns_) NoteModules(event.time_ns);
      const Task& task = batch_.tasks[event.task];
      if (task.other) continue;
      ShapeState& shape = shapes_[event.shape];
      if (shape == ShapeState::kNew) shape = VisitShape(event);
      if (shape == ShapeState::kSample) VisitSample(event, task.pid);
      if (event.user_stack != 0 && stack_task_[event.user_stack] != event.task) {
        stack_task_[event.user_stack] = event.task;
        VisitUserStack(event, task.pid);
      }
    }
  }

 private:
  enum class ShapeState : uint8_t { kNew, kTracepoint, kSample };

  void NoteModules(uint64_t time_ns) {
    modules_until_ns_ = history_.NextModuleChange(time_ns);
    shapes_.assign(batch_.shapes.size(), ShapeState::kNew);
    kernel_stack_seen_.assign(batch_.stacks.size(), false);
    modules_.clear();
    for (const History::LoadedModule* loaded : history_.modules()) {
      if (loaded->from_ns <= time_ns && time_ns < loaded->until_ns) {
        modules_.push_back(&loaded->module);
      }
    }
    std::sort(modules_.begin(), modules_.end(),
              [](const ModuleLoad* a, const ModuleLoad* b) { return a->address < b->address; });
  }

  ShapeState VisitShape(const Event& event) {
    const Shape& shape = batch_.shapes[event.shape];
    const Schema* schema = schemas_.Find(shape.schema);
    if (!modules_.empty() && !kernel_stack_seen_[shape.kernel_stack]) {
      kernel_stack_seen_[shape.kernel_stack] = true;
      for (const uint64_t frame : batch_.Stack(shape.kernel_stack)) VisitKernel(frame);
    }
    if (schema == nullptr) return ShapeState::kTracepoint;
    if (!schema->is_tracepoint) return ShapeState::kSample;
    if (const auto field = modules_.empty() ? std::nullopt : schema->FieldIndex("call_site")) {
      VisitKernel(batch_.Value(event, *schema, *field));
    }
    return ShapeState::kTracepoint;
  }

  void VisitSample(const Event& event, int32_t pid) {
    const Schema& schema = *schemas_.Find(batch_.shapes[event.shape].schema);
    if (const std::optional<uint32_t> field = schema.FieldIndex("ip")) {
      const uint64_t ip = batch_.Value(event, schema, *field);
      VisitKernel(ip);
      Report(history_.FindMapping(pid, ip, event.time_ns), pid);
    }
    if (const std::optional<uint32_t> field = schema.FieldIndex("addr")) {
      const uint64_t address = batch_.Value(event, schema, *field);
      VisitKernel(address);
      const uint64_t version = history_.MappingVersion(pid, event.time_ns);
      if (version != code_version_) code_ = CodeMappings(history_, pid, event.time_ns);
      code_version_ = version;
      const Mapping* holder = history_.FindMapping(pid, address, event.time_ns);
      Report(CodeBesideData(code_, holder, address), pid);
    }
  }

  void VisitUserStack(const Event& event, int32_t pid) {
    const uint64_t version = history_.MappingVersion(pid, event.time_ns);
    if (!user_stacks_seen_.insert(version << 32 | event.user_stack).second) return;
    for (const uint64_t frame : batch_.Stack(event.user_stack)) {
      Report(history_.FindMapping(pid, frame, event.time_ns), pid);
    }
  }

  void VisitKernel(uint64_t address) {
    const auto above = std::upper_bound(
        modules_.begin(), modules_.end(), address,
        [](uint64_t wanted, const ModuleLoad* module) { return wanted < module->address; });
    if (above == modules_.begin()) return;
    const ModuleLoad* module = *(above - 1);
    if (address - module->address < module->size && reported_.insert(module).second) {
      listener_.on_module(*module);
    }
  }

  void Report(const Mapping* mapping, int32_t pid) {
    if (mapping != nullptr && MapsCode(*mapping) && reported_.insert(mapping).second) {
      listener_.on_mapping(*mapping, pid);
    }
  }

  const Batch& batch_;
  const SchemaSet& schemas_;
  const History& history_;
  const TouchListener& listener_;
  uint64_t modules_until_ns_ = 0;
  std::vector<const ModuleLoad*> modules_;  // By address.
  std::vector<ShapeState> shapes_;
  std::vector<bool> kernel_stack_seen_;
  // The task that last had each user stack.
  std::vector<uint32_t> stack_task_ = std::vector<uint32_t>(batch_.stacks.size(), UINT32_MAX);
  boost::unordered_flat_set<uint64_t> user_stacks_seen_;
  boost::unordered_flat_set<const void*> reported_;
  uint64_t code_version_ = 0;
  std::vector<const Mapping*> code_;
};

}  // namespace

void FindTouchedObjects(const Batch& batch, const SchemaSet& schemas, const History& history,
                        const TouchListener& listener) {
  TouchScan(batch, schemas, history, listener).Run();
}

}  // namespace kmem
