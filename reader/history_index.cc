#include "kmem/reader/history_index.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "kmem/format/history_codec.h"
#include "kmem/format/limits.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

void CheckHistoryLimits(const Segment& segment, uint64_t records, uint64_t bytes) {
  if (records <= limits::kHistoryRecords && bytes <= limits::kHistoryBytes) return;
  throw Error(fmt::format(
      "{}: its task and mapping records pass the limit of {}, or of {}; record with --rotate, and "
      "read fewer segments at a time",
      segment.store().file().name(), limits::kHistoryRecords, FormatSize(limits::kHistoryBytes)));
}

}  // namespace

std::optional<uint64_t> HistoryIndex::AddMember(Segment& segment, Member& member, uint64_t expected,
                                                Checked& checked) {
  uint64_t sequence = 0;
  uint64_t last_ns = 0;
  HistoryDetail least_detail = HistoryDetail::kMappings;
  const bool intact = segment.Read(member, [&](const std::string& content) {
    checked.bytes += content.size();
    sequence = ScanHistory(content, HistoryDetail::kMappings, [&](const HistoryRecord& record) {
      const HistoryDetail detail = DetailOf(record);
      least_detail = std::min(least_detail, detail);
      last_ns = record.time_ns;
      ++records_[static_cast<size_t>(detail)];
      ++checked.records;
    });
  });
  CheckHistoryLimits(segment, checked.records, checked.bytes);
  if (!intact) return std::nullopt;
  if (sequence != expected) Add({0, Gap{}});
  steps_.emplace_back(StoredRecords{&segment, &member, least_detail, latest_ns_});
  latest_ns_ = std::max(latest_ns_, last_ns);
  return sequence;
}

void HistoryIndex::Add(Segment& segment) {
  uint64_t next_sequence = 0;
  uint64_t last_number = 0;
  Checked checked;
  for (Member& member : segment.store().members()) {
    if (member.name.kind != MemberKind::kHistory) continue;
    const std::optional<uint64_t> sequence = AddMember(segment, member, next_sequence, checked);
    if (!sequence) continue;
    next_sequence = *sequence + 1;
    last_number = member.name.number;
  }
  if (segment.LacksLateHistory(next_sequence, last_number)) Add({0, Gap{}});
}

void HistoryIndex::AddPrehistory(Segment& segment) {
  Checked checked;
  for (Member& member : segment.store().members()) {
    if (member.name.kind != MemberKind::kPrehistory) continue;
    if (!AddMember(segment, member, 0, checked)) Add({0, Gap{}});
  }
}

void HistoryIndex::Add(HistoryRecord record) {
  record.time_ns = latest_ns_ = std::max(latest_ns_, record.time_ns);
  steps_.emplace_back(std::move(record));
}

void HistoryIndex::Read(HistoryDetail detail,
                        const std::function<void(const HistoryRecord&)>& add) const {
  const uint64_t records = std::accumulate(
      records_.begin(), records_.begin() + static_cast<int>(detail) + 1, uint64_t{0});
  uint64_t bytes = 0;
  for (const auto& step : steps_) {
    const auto* stored = std::get_if<StoredRecords>(&step);
    if (stored == nullptr) {
      add(std::get<HistoryRecord>(step));
      continue;
    }
    if (stored->least_detail > detail) continue;
    CheckHistoryLimits(*stored->segment, records, bytes);
    const bool intact = stored->segment->Read(*stored->member, [&](const std::string& content) {
      if (detail == HistoryDetail::kMappings) bytes += content.size();
      ScanHistory(content, detail, [&](HistoryRecord& record) {
        record.time_ns = std::max(record.time_ns, stored->earlier_ns);
        add(record);
      });
    });
    if (!intact) add({stored->earlier_ns, Gap{}});  // The file has changed since it was opened.
  }
}

}  // namespace kmem
