#include "kmem/format/history_codec.h"

#include <fmt/core.h>

#include <tuple>
#include <utility>

#include "kmem/format/bytes.h"
#include "kmem/format/error.h"
#include "kmem/format/limits.h"

namespace kmem {
namespace {

using RecordBody = decltype(HistoryRecord::what);

// The stored fields of each record, in order. A record's type is its place in RecordBody, from 1.
auto StoredFields(TaskName& r) { return std::tie(r.pid, r.tid, r.comm, r.exec); }
auto StoredFields(TaskFork& r) { return std::tie(r.pid, r.tid, r.parent_pid, r.parent_tid); }
auto StoredFields(TaskExit& r) { return std::tie(r.pid, r.tid); }
auto StoredFields(Mapping& r) {
  return std::tie(r.pid, r.start, r.length, r.file_offset, r.protection, r.path, r.object_id,
                  r.device, r.inode);
}
auto StoredFields(ModuleLoad& r) {
  return std::tie(r.name, r.address, r.size, r.path, r.object_id);
}
auto StoredFields(ModuleUnload& r) { return std::tie(r.name); }
auto StoredFields(Loss& r) { return std::tie(r.cpu, r.count); }
auto StoredFields(Checkpoint& /*r*/) { return std::tie(); }
auto StoredFields(Gap& /*r*/) { return std::tie(); }

void PutField(std::string& out, uint64_t value) { AppendVarint(out, value); }
void PutField(std::string& out, uint32_t value) { AppendVarint(out, value); }
void PutField(std::string& out, bool value) { AppendVarint(out, value ? 1 : 0); }
void PutField(std::string& out, int32_t value) { AppendVarint(out, ZigZag(int64_t{value})); }
void PutField(std::string& out, const std::string& value) { AppendSized(out, value); }
void PutField(std::string& out, std::optional<uint64_t> value) {
  AppendVarint(out, value ? *value + 1 : 0);
}

template <typename Field>
Field NarrowedField(auto value) {
  if (!std::in_range<Field>(value)) throw Error("a record holds a number that is out of range");
  return static_cast<Field>(value);
}

void GetField(ByteCursor& in, uint64_t& value) { value = in.Varint(); }
void GetField(ByteCursor& in, uint32_t& value) { value = NarrowedField<uint32_t>(in.Varint()); }
void GetField(ByteCursor& in, bool& value) { value = in.Varint() != 0; }
void GetField(ByteCursor& in, int32_t& value) {
  value = NarrowedField<int32_t>(static_cast<int64_t>(UnZigZag(in.Varint())));
}
void GetField(ByteCursor& in, std::string& value) { value = in.Sized(); }
void GetField(ByteCursor& in, std::optional<uint64_t>& value) {
  if (const uint64_t stored = in.Varint(); stored != 0) value = stored - 1;
}

// Empty for a type of a later writer.
template <size_t kIndex = 0>
std::optional<RecordBody> BodyOfType(uint64_t type) {
  if constexpr (kIndex == std::variant_size_v<RecordBody>) {
    return std::nullopt;
  } else {
    if (type == kIndex + 1) return RecordBody(std::in_place_index<kIndex>);
    return BodyOfType<kIndex + 1>(type);
  }
}

template <typename Visit>
void VisitStoredFields(RecordBody& body, Visit visit) {
  std::visit(
      [&](auto& what) {
        std::apply([&](auto&... field) { (visit(field), ...); }, StoredFields(what));
      },
      body);
}

void CheckRecordCount(size_t count) {
  if (count <= limits::kMemberRecords) return;
  throw Error(fmt::format("it passes the limit of {} records", limits::kMemberRecords));
}

}  // namespace

std::string EncodeHistory(uint64_t sequence, std::span<const HistoryRecord> records) {
  std::string out;
  std::string fields;
  AppendVarint(out, sequence);
  uint64_t time_ns = 0;
  for (HistoryRecord record : records) {
    AppendVarint(out, record.what.index() + 1);
    AppendVarint(out, ZigZag(record.time_ns - std::exchange(time_ns, record.time_ns)));
    fields.clear();
    VisitStoredFields(record.what, [&](const auto& field) { PutField(fields, field); });
    AppendSized(out, fields);
  }
  return out;
}

HistoryMember DecodeHistory(std::string_view bytes) {
  ByteCursor in(bytes, "its list of records");
  HistoryMember member{.sequence = in.Varint()};
  uint64_t time_ns = 0;
  while (!in.empty()) {
    std::optional<RecordBody> body = BodyOfType(in.Varint());
    time_ns += UnZigZag(in.Varint());
    ByteCursor fields(in.Sized(), "one of its records");
    if (!body) continue;
    CheckRecordCount(member.records.size() + 1);
    VisitStoredFields(*body, [&](auto& field) { GetField(fields, field); });
    member.records.push_back({time_ns, std::move(*body)});
  }
  return member;
}

size_t CountHistoryRecords(std::string_view bytes) {
  ByteCursor in(bytes, "its list of records");
  size_t count = 0;
  for (in.Varint(); !in.empty(); in.Sized()) {
    const uint64_t type = in.Varint();
    in.Varint();
    if (type - 1 < std::variant_size_v<RecordBody>) CheckRecordCount(++count);
  }
  return count;
}

}  // namespace kmem
