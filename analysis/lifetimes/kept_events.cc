#include "kmem/analysis/lifetimes/kept_events.h"

#include <algorithm>

#include "kmem/analysis/lifetimes/kmem_event.h"

namespace kmem {
namespace {

template <typename T>
uint32_t NumberOfKept(T value, std::map<T, uint32_t>& numbers, std::vector<const T*>& all) {
  const auto [known, added] = numbers.try_emplace(std::move(value), all.size());
  if (added) all.push_back(&known->first);
  return known->second;
}

KeptEvents::Source SourceOfShape(const Batch& batch, const Shape& shape, const Schema& schema) {
  const std::span<const uint64_t> stack = batch.Stack(shape.kernel_stack);
  KeptEvents::Source source{.schema = shape.schema, .stack = {stack.begin(), stack.end()}};
  for (uint32_t i = 0; i < schema.fields.size(); ++i) {
    uint64_t value = batch.Value(shape, i);
    if (!schema.fields[i].is_integer()) {
      source.strings.push_back(batch.strings[static_cast<size_t>(value)]);
      value = source.strings.size() - 1;
    }
    source.values.push_back(value);
  }
  return source;
}

void AddKeptShape(const KeptEvents::Source& source, const Schema& schema, uint32_t order,
                  Batch& batch) {
  Shape shape{source.schema, 0, static_cast<uint32_t>(batch.values.size())};
  if (!source.stack.empty()) {
    shape.kernel_stack = static_cast<uint32_t>(batch.stacks.size());
    batch.stacks.push_back(
        {static_cast<uint32_t>(batch.frames.size()), static_cast<uint32_t>(source.stack.size())});
    batch.frames.insert(batch.frames.end(), source.stack.begin(), source.stack.end());
  }
  for (size_t i = 0; i < source.values.size(); ++i) {
    const Field& field = schema.fields[i];
    batch.values.push_back(field.name == "order" ? order : source.values[i]);
    if (!field.is_integer()) batch.values.back() += batch.strings.size();
  }
  batch.strings.insert(batch.strings.end(), source.strings.begin(), source.strings.end());
  batch.shapes.push_back(shape);
}

}  // namespace

void KeptEvents::BeginBatch(const Batch& batch) {
  by_shape_.assign(batch.shapes.size(), kNone);
  by_task_.assign(batch.tasks.size(), {});
}

uint32_t KeptEvents::Mark(const Batch& batch, const Event& event) {
  uint32_t& source = by_shape_[event.shape];
  if (source == kNone) {
    const Shape& shape = batch.shapes[event.shape];
    source = NumberOfKept(SourceOfShape(batch, shape, *schemas_.Find(shape.schema)),
                          source_numbers_, sources_);
  }
  TimedDoer& doer = by_task_[event.task];
  if (event.time_ns >= doer.until_ns) {
    Doer named;
    doer.until_ns = UINT64_MAX;
    if (history_ != nullptr) {
      const Task& task = batch.tasks[event.task];
      named = {task.pid, task.tid,
               std::string(history_->Comm(task.tid, event.time_ns).value_or("")),
               std::string(history_->Cgroup(task.pid, event.time_ns).value_or(""))};
      doer.until_ns = std::min(history_->NextCommChange(task.tid, event.time_ns),
                               history_->NextCgroupChange(task.pid, event.time_ns));
    }
    doer.number = NumberOfKept(std::move(named), doer_numbers_, doers_);
  }
  return MarkOf(source, doer.number);
}

uint32_t KeptEvents::Mark(const Source& source, const Doer& doer) {
  return MarkOf(NumberOfKept(source, source_numbers_, sources_),
                NumberOfKept(doer, doer_numbers_, doers_));
}

uint32_t KeptEvents::MarkOf(uint32_t source, uint32_t doer) {
  const auto [known, added] =
      mark_numbers_.try_emplace(uint64_t{source} << 32 | doer, marks_.size());
  if (added) marks_.emplace_back(source, doer);
  return known->second;
}

void MakeKeptBatch(std::span<const KeptAllocation> allocations, const KeptEvents& kept,
                   const SchemaSet& schemas, const std::optional<PageLayout>& layout,
                   Batch& batch) {
  batch.Clear();
  struct KnownShape {
    uint32_t index;
    bool names_page;  // By its `struct page`, where the engine has its pfn.
  };
  boost::unordered_flat_map<uint64_t, KnownShape> shapes;
  boost::unordered_flat_map<const KeptEvents::Doer*, uint32_t> tasks;
  for (const KeptAllocation& allocation : allocations) {
    const auto [shape, new_shape] =
        shapes.try_emplace(uint64_t{kept.source_number(allocation.mark)} << 8 | allocation.order);
    if (new_shape) {
      const KeptEvents::Source& source = kept.source(allocation.mark);
      const Schema& schema = *schemas.Find(source.schema);
      const KmemFields fields(schema);
      shape->second = {static_cast<uint32_t>(batch.shapes.size()), fields.page && !fields.pfn};
      AddKeptShape(source, schema, allocation.order, batch);
    }
    const KeptEvents::Doer& doer = kept.doer(allocation.mark);
    const auto [task, new_task] = tasks.try_emplace(&doer, batch.tasks.size());
    if (new_task) batch.tasks.push_back({doer.pid, doer.tid});
    uint64_t address = allocation.address;
    if (shape->second.names_page && layout) address = layout->PfnToPage(address).value_or(address);
    batch.events.push_back({.time_ns = allocation.time_ns,
                            .address = address,
                            .shape = shape->second.index,
                            .cpu = static_cast<uint32_t>(allocation.cpu) - 1,
                            .task = task->second});
  }
}

}  // namespace kmem
