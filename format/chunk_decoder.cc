#include <boost/unordered/unordered_flat_map.hpp>
#include <utility>

#include "kmem/format/bytes.h"
#include "kmem/format/chunk.h"
#include "kmem/format/chunk_events.h"
#include "kmem/format/error.h"
#include "kmem/format/limits.h"

namespace kmem {
namespace {

void DecodeStrings(ByteCursor in, Batch& batch) {
  while (!in.empty()) {
    batch.strings.emplace_back(in.Sized());
    CheckChunkLimit(batch.strings.size(), limits::kChunkEvents, "strings");
  }
}

void DecodeStacks(std::string_view bytes, Batch& batch) {
  PaddedColumn column("its stack table");
  column.Assign(bytes);
  uint64_t innermost = 0;
  for (const char* next = column.begin(); next != column.end();) {
    const uint64_t depth = column.Short(next);
    CheckChunkLimit(depth, limits::kStackDepth, "frames in a stack");
    CheckChunkLimit(batch.frames.size() + depth, limits::kChunkValues, "frames");
    CheckChunkLimit(batch.stacks.size(), limits::kChunkEvents, "stacks");
    batch.stacks.push_back(
        {static_cast<uint32_t>(batch.frames.size()), static_cast<uint32_t>(depth)});
    uint64_t frame = innermost;
    for (uint64_t i = 0; i < depth; ++i) {
      frame += UnZigZag(column.Long(next));
      batch.frames.push_back(frame);
      if (i == 0) innermost = frame;
    }
  }
}

int32_t TaskIdOf(uint64_t bits) {
  if (!std::in_range<int32_t>(static_cast<int64_t>(bits))) {
    throw Error("its task table holds a number that is out of range");
  }
  return static_cast<int32_t>(bits);
}

void DecodeTasks(ByteCursor in, Batch& batch) {
  uint64_t pid = 0;
  while (!in.empty()) {
    pid += UnZigZag(in.Varint());
    const uint64_t tid = pid + UnZigZag(in.Varint());
    batch.tasks.push_back({TaskIdOf(pid), TaskIdOf(tid), (in.Varint() & 1) != 0});
    CheckChunkLimit(batch.tasks.size(), limits::kChunkEvents, "tasks");
  }
}

void CheckStringValue(const Field& field, uint64_t value, const Batch& batch) {
  if (value >= batch.strings.size()) throw Error("a field refers to a string that is not there");
  const bool is_array =
      field.kind == FieldKind::kUnsignedArray || field.kind == FieldKind::kSignedArray;
  if (is_array && batch.strings[static_cast<size_t>(value)].size() % 8 != 0) {
    throw Error("an array does not hold whole elements");
  }
}

void DecodeShapes(ByteCursor in, const SchemaSet& schemas, Batch& batch) {
  boost::unordered_flat_map<SchemaId, uint32_t> previous_values;
  uint64_t stack = 0;
  while (!in.empty()) {
    const Schema* schema = schemas.Find(in.Index(limits::kSchemas));
    if (schema == nullptr) throw Error("the schema of one of its events is missing");
    stack += UnZigZag(in.Varint());
    if (stack >= batch.stacks.size()) throw Error("a shape refers to a stack that is not there");
    const auto first = static_cast<uint32_t>(batch.values.size());
    CheckChunkLimit(first + schema->fields.size(), limits::kChunkValues, "field values");
    batch.shapes.push_back({schema->id, static_cast<uint32_t>(stack), first});
    CheckChunkLimit(batch.shapes.size(), limits::kChunkEvents, "shapes");

    // The first shape of a schema is its own predecessor, whose values are still 0.
    batch.values.resize(first + schema->fields.size());
    uint32_t& previous = previous_values.try_emplace(schema->id, first).first->second;
    for (uint32_t i = 0; i < schema->fields.size(); ++i) {
      if (i == schema->address_field) continue;
      const uint64_t value = batch.values[previous + i] + UnZigZag(in.Varint());
      if (!schema->fields[i].is_integer()) CheckStringValue(schema->fields[i], value, batch);
      batch.values[first + i] = value;
    }
    previous = first;
  }
}

void DecodeTables(const ChunkColumns& columns, const SchemaSet& schemas, Batch& batch) {
  // The old events are overwritten in place, which saves clearing megabytes for each chunk.
  std::vector<Event> events = std::move(batch.events);
  batch.Clear();
  batch.events = std::move(events);

  DecodeStrings(columns.Open(ChunkColumn::kStrings, "its string table"), batch);
  DecodeStacks(columns.Bytes(ChunkColumn::kStacks), batch);
  DecodeTasks(columns.Open(ChunkColumn::kTasks, "its task table"), batch);
  DecodeShapes(columns.Open(ChunkColumn::kShapes, "its shape table"), schemas, batch);
}

}  // namespace

void DecodeChunk(std::string_view bytes, const SchemaSet& schemas, Batch& batch) {
  const ChunkColumns columns(bytes);
  DecodeTables(columns, schemas, batch);
  ChunkEvents events;
  events.Decode(columns, schemas, batch);
  events.CopyAll(batch.events);
}

void DecodeChunk(std::string_view bytes, const SchemaSet& schemas, const ChunkExtent& stated,
                 ChunkEvents& events, EventSieve* sieve, Batch& batch) {
  const ChunkColumns columns(bytes);
  DecodeTables(columns, schemas, batch);
  events.Decode(columns, schemas, batch);
  if (events.extent() != stated) throw Error("its events are not what its name states");
  if (sieve == nullptr || !sieve->Sift(events, batch)) events.CopyAll(batch.events);
}

}  // namespace kmem
