#include "kmem/reader/segment.h"

#include <algorithm>
#include <map>

#include "kmem/format/compression.h"
#include "kmem/format/history_codec.h"
#include "kmem/format/limits.h"
#include "kmem/format/scan.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// Each is read when the file is opened.
bool IsDescription(MemberKind kind) {
  return kind == MemberKind::kFacts || kind == MemberKind::kSchemas ||
         kind == MemberKind::kLayout || kind == MemberKind::kObject || kind == MemberKind::kEnd;
}

void CheckPartSize(const Member& part, const std::string& content) {
  const uint64_t start = part.name.arguments[1];
  const uint64_t end = part.name.arguments[2];
  if (end < start || end - start != content.size()) {
    throw Error("its size is not what its name states");
  }
}

}  // namespace

Segment::Segment(Input input, const Segment* other)
    : store_(std::move(input.file)), input_damage_(std::move(input.damage)) {
  DescriptionBudget budget(store_.file().name());
  for (Member& member : store_.members()) {
    if (!IsDescription(member.name.kind)) continue;
    Read(member, [&](std::string& content) {
      budget.Add(content.size());
      ReadDescription(member, content);
    });
    budget.Check();
  }
  IndexObjects();
  if (other == nullptr) return;
  if (schemas().all() == other->schemas().all()) schemas_ = other->schemas_;
  if (page_layout() == other->page_layout()) page_layout_ = other->page_layout_;
}

bool Segment::has_end() const {
  if (store_.members().empty()) return false;
  const Member& last = store_.members().back();
  return last.name.kind == MemberKind::kEnd &&
         last.entry.size <= store_.file().size() - last.entry.offset;
}

bool Segment::Read(Member& member, const std::function<void(std::string& content)>& use) {
  if (member.damaged) return false;
  try {
    thread_local Decompressor decompressor;  // One for each of many segments would add up.
    std::string content;
    decompressor.Decompress(store_.ReadStored(member), limits::kMemberBytes, content);
    use(content);
    return true;
  } catch (const Error& error) {
    store_.MarkDamaged(member, error.what());
    return false;
  }
}

void Segment::ReadDescription(Member& member, const std::string& content) {
  const auto add_schemas = [this](std::vector<Schema> schemas) {
    for (Schema& schema : schemas) schemas_->Add(std::move(schema));
  };
  switch (member.name.kind) {
    case MemberKind::kFacts:
      facts_ = DecodeJson<Facts>(content);
      has_facts_ = true;
      break;
    case MemberKind::kSchemas:
      add_schemas(DecodeJson<SchemaList>(content).schemas);
      break;
    case MemberKind::kLayout:
      *page_layout_ = DecodeJson<PageLayout>(content);
      break;
    case MemberKind::kObject:
      objects_.push_back({.info = DecodeJson<ObjectInfo>(content), .number = member.name.number});
      break;
    default: {
      auto end = DecodeJson<EndMember>(content);
      add_schemas(std::move(end.schemas));
      facts_ = std::move(end.facts);
      has_facts_ = true;
      if (end.page_layout) *page_layout_ = std::move(end.page_layout);
      stated_totals_ = std::move(end.totals);
      stated_history_members_ = end.history_members;
    }
  }
}

void Segment::IndexObjects() {
  std::map<uint64_t, StoredObject*> by_number;
  for (StoredObject& object : objects_) by_number[object.number] = &object;
  for (Member& member : store_.members()) {
    if (member.name.kind != MemberKind::kPart) continue;
    const auto object = by_number.find(member.name.arguments[0]);
    if (object == by_number.end() || member.damaged ||
        member.name.arguments[2] > object->second->info.size) {
      continue;
    }
    std::vector<Member*>& parts = object->second->parts;
    if (member.name.arguments[1] == (parts.empty() ? 0 : parts.back()->name.arguments[2])) {
      parts.push_back(&member);
    }
  }
}

bool Segment::LacksLateHistory(uint64_t next_sequence, uint64_t last_number) const {
  // Only chunks that were written after the missing records can be affected by them.
  const uint64_t doubtful = store_.last_doubtful_history();
  const bool missing =
      stated_history_members_ ? *stated_history_members_ != next_sequence : doubtful > last_number;
  const bool events_follow =
      std::any_of(store_.members().begin(), store_.members().end(), [&](const Member& member) {
        return member.name.kind == MemberKind::kEvents && member.name.number > last_number;
      });
  return missing && events_follow;
}

std::optional<std::string> Segment::ReadObject(const StoredObject& object) {
  if (!object.whole()) return std::nullopt;
  std::string bytes;
  for (Member* part : object.parts) {
    const bool intact = Read(*part, [&](std::string& content) {
      CheckPartSize(*part, content);
      bytes += content;
    });
    if (!intact) return std::nullopt;
  }
  return bytes;
}

void Segment::VerifyPartsAndUnknown() {
  for (Member& member : store_.members()) {
    if (member.name.kind == MemberKind::kUnknown) Read(member, [](std::string& /*content*/) {});
    if (member.name.kind == MemberKind::kScan) {
      Read(member, [](std::string& content) { DecodeScanPart(content); });
    }
    if (member.name.kind == MemberKind::kPrehistory) {
      Read(member, [](std::string& content) { DecodeHistory(content); });
    }
    if (member.name.kind == MemberKind::kPart) {
      Read(member, [&](std::string& content) { CheckPartSize(member, content); });
    }
  }
}

void ReadAllMembers(const Segments& segments, MemberKind kind,
                    const std::function<size_t(Segment&, Member&, std::string& content)>& keep) {
  DescriptionBudget budget(segments.front()->store().file().name());
  for (const auto& segment : segments) {
    for (Member& member : segment->store().members()) {
      if (member.name.kind != kind) continue;
      segment->Read(member,
                    [&](std::string& content) { budget.Add(keep(*segment, member, content)); });
      budget.Check();
    }
  }
}

void DescriptionBudget::Check() const {
  if (bytes_ <= limits::kDescriptionBytes) return;
  throw Error(name_ + ": its description passes the limit of " +
              FormatSize(limits::kDescriptionBytes) + "; read fewer segments at a time");
}

}  // namespace kmem
