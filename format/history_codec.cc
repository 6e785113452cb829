#include "kmem/format/history_codec.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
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
  const uint64_t stored = in.Varint();
  value = stored != 0 ? std::optional(stored - 1) : std::nullopt;
}

template <size_t... kIndex>
auto OneRecordOfEachType(std::index_sequence<kIndex...> /*types*/) {
  return std::array{HistoryRecord{0, RecordBody(std::in_place_index<kIndex>)}...};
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

// What is no whole string is a field of another writer's.
std::string_view TrailingString(ByteCursor fields) {
  try {
    return fields.empty() ? std::string_view() : fields.Sized();
  } catch (const Error&) {
    return {};
  }
}

// Gives `visit` each record within `detail`, and the latest time so far. Returns the sequence.
template <typename Visit>
uint64_t ForEachStoredRecord(std::string_view bytes, HistoryDetail detail, Visit visit) {
  auto records = OneRecordOfEachType(std::make_index_sequence<std::variant_size_v<RecordBody>>());
  ByteCursor in(bytes, "its list of records");
  const uint64_t sequence = in.Varint();
  uint64_t time_ns = 0;
  uint64_t latest_ns = 0;
  for (size_t count = 0; !in.empty();) {
    const uint64_t index = in.Varint() - 1;
    time_ns += UnZigZag(in.Varint());
    ByteCursor fields(in.Sized(), "one of its records");
    if (index >= records.size()) continue;  // A type of a later writer.
    CheckRecordCount(++count);
    latest_ns = std::max(latest_ns, time_ns);
    HistoryRecord& record = records[static_cast<size_t>(index)];
    if (DetailOf(record) > detail) continue;
    record.time_ns = time_ns;
    VisitStoredFields(record.what, [&](auto& field) { GetField(fields, field); });
    if (auto* name = std::get_if<TaskName>(&record.what)) name->cgroup = TrailingString(fields);
    visit(record, latest_ns);
  }
  return sequence;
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
    const auto* name = std::get_if<TaskName>(&record.what);
    if (name != nullptr && !name->cgroup.empty()) PutField(fields, name->cgroup);
    AppendSized(out, fields);
  }
  return out;
}

HistoryMember DecodeHistory(std::string_view bytes) {
  HistoryMember member;
  member.sequence = ForEachStoredRecord(bytes, HistoryDetail::kMappings,
                                        [&](const HistoryRecord& record, uint64_t /*latest_ns*/) {
                                          member.records.push_back(record);
                                        });
  return member;
}

uint64_t ScanHistory(std::string_view bytes, HistoryDetail detail,
                     const std::function<void(HistoryRecord& record)>& visit) {
  return ForEachStoredRecord(bytes, detail, [&](HistoryRecord& record, uint64_t latest_ns) {
    record.time_ns = latest_ns;
    visit(record);
  });
}

}  // namespace kmem
