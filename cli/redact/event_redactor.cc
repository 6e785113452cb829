#include "kmem/cli/redact/event_redactor.h"

#include <algorithm>

#include "kmem/cli/redact/allow_list.h"
#include "kmem/format/limits.h"

namespace kmem {
namespace {

// A shape comes again after each change of modules, so a new batch can outgrow the old.
bool HasRoomForShape(const Batch& batch) {
  return batch.frames.size() + limits::kStackDepth <= limits::kChunkValues &&
         batch.values.size() + limits::kFields <= limits::kChunkValues &&
         batch.strings.size() + limits::kFields <= limits::kChunkEvents &&
         batch.stacks.size() < limits::kChunkEvents;
}

}  // namespace

EventRedactor::EventRedactor(const Capture& capture, CodeMap& code, DataMap& data,
                             StandIns& stand_ins, Tally& tally)
    : history_(capture.history()), code_(code), data_(data), stand_ins_(stand_ins), tally_(tally) {
  for (const Schema& schema : capture.schemas().all()) {
    SchemaRules rules = MakeSchemaRules(schema, stand_ins, tally);
    positions_.resize(std::max<size_t>(positions_.size(), schema.id + 1));
    positions_[schema.id] = static_cast<uint32_t>(schemas_.size());
    schemas_.push_back(std::move(rules.schema));
    sources_.push_back(std::move(rules.sources));
  }
}

void EventRedactor::ForgetShapes(const Batch& batch) {
  shapes_.assign(batch.shapes.size(), 0);
  stacks_.assign(batch.stacks.size(), 0);
}

void EventRedactor::Redact(const Batch& batch, TimeRange range,
                           const std::function<void(const Batch&)>& emit) {
  uint64_t shapes_until_ns = 0;
  bool has_user_stacks = false;
  const auto flush = [&] {
    if (!out_.events.empty()) emit(out_);
    out_.Clear();
    strings_.clear();
    tasks_.assign(batch.tasks.size(), 0);
    shapes_until_ns = 0;
  };
  flush();
  for (const Event& event : batch.events) {
    if (!range.Contains(event.time_ns)) continue;
    if (!HasRoomForShape(out_)) flush();
    if (event.time_ns >= shapes_until_ns) {
      ForgetShapes(batch);
      shapes_until_ns = history_.NextModuleChange(event.time_ns);
    }
    const Shape& old_shape = batch.shapes[event.shape];
    uint32_t& shape = shapes_[event.shape];
    if (shape == 0) shape = AddShape(batch, old_shape, event.time_ns);
    uint32_t& task = tasks_[event.task];
    if (task == 0) {
      out_.tasks.push_back(batch.tasks[event.task]);
      task = static_cast<uint32_t>(out_.tasks.size());
    }
    const uint32_t position = positions_[old_shape.schema];
    uint64_t address = 0;
    if (const std::optional<uint32_t>& field = schemas_[position].address_field) {
      address = MapValue(batch, sources_[position][*field].rule, event.address, event.time_ns);
    }
    out_.events.push_back({event.time_ns, address, shape - 1, event.cpu, task - 1});
    has_user_stacks |= !batch.Stack(event.user_stack).empty();
  }
  flush();
  if (has_user_stacks) tally_.Removed("user stacks, and what processes had mapped");
}

uint32_t EventRedactor::AddShape(const Batch& batch, const Shape& shape, uint64_t time_ns) {
  uint32_t& stack = stacks_[shape.kernel_stack];
  if (stack == 0) stack = AddStack(batch.Stack(shape.kernel_stack), time_ns);
  out_.shapes.push_back({shape.schema, stack - 1, static_cast<uint32_t>(out_.values.size())});
  const uint32_t position = positions_[shape.schema];
  const std::vector<SchemaRules::Source>& sources = sources_[position];
  for (uint32_t i = 0; i < sources.size(); ++i) {
    const uint64_t value = batch.Value(shape, sources[i].field);
    out_.values.push_back(i == schemas_[position].address_field
                              ? 0
                              : MapValue(batch, sources[i].rule, value, time_ns));
  }
  return static_cast<uint32_t>(out_.shapes.size());
}

uint32_t EventRedactor::AddStack(std::span<const uint64_t> frames, uint64_t time_ns) {
  if (frames.empty()) return 1;
  out_.stacks.push_back(
      {static_cast<uint32_t>(out_.frames.size()), static_cast<uint32_t>(frames.size())});
  Names::Use use = Names::Use::kExact;
  for (const uint64_t frame : frames) {
    out_.frames.push_back(code_.Map(frame, time_ns, use));
    use = Names::Use::kReturnAddress;
  }
  return static_cast<uint32_t>(out_.stacks.size());
}

uint64_t EventRedactor::MapValue(const Batch& batch, FieldRule rule, uint64_t value,
                                 uint64_t time_ns) {
  switch (rule) {
    case FieldRule::kNumber:
      return value;
    case FieldRule::kCode:
      return code_.Map(value, time_ns, Names::Use::kExact);
    case FieldRule::kPointer:
      return data_.MapPointer(value);
    case FieldRule::kPage:
      return data_.MapPage(value);
    case FieldRule::kFlagNames:
    case FieldRule::kCacheName:
      break;
  }
  const bool is_cache = rule == FieldRule::kCacheName;
  uint64_t& known = strings_[2 * value + (is_cache ? 1 : 0)];
  if (known == 0) {
    const std::string& text = batch.strings[static_cast<size_t>(value)];
    const bool is_flags = HasOnly(text, "_|");
    out_.strings.push_back(is_cache ? stand_ins_.KernelText(text) : is_flags ? text : "");
    known = out_.strings.size();
  }
  return known - 1;
}

}  // namespace kmem
