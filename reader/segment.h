#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kmem/format/json_members.h"
#include "kmem/reader/member_store.h"

namespace kmem {

// Bounds the sum of members that stay in memory, each of which is within its own limit.
class DescriptionBudget {
 public:
  explicit DescriptionBudget(std::string name) : name_(std::move(name)) {}

  void Add(size_t bytes) { bytes_ += bytes; }
  // Apart from Add, because this refuses the file and not just the member being read.
  void Check() const;

 private:
  std::string name_;
  uint64_t bytes_ = 0;
};

// One file of a recording: its description, and its other members on request.
class Segment {
 public:
  struct StoredObject {
    ObjectInfo info;
    uint64_t number = 0;         // Of its member.
    std::vector<Member*> parts;  // Up to the first that is missing.

    // Whether every part is there. One may still prove damaged when it is read.
    bool whole() const { return !parts.empty() && parts.back()->name.arguments[2] == info.size; }
  };

  // What it says alike with `other`, which may be null, is held once.
  Segment(Input input, const Segment* other);

  MemberStore& store() { return store_; }
  const MemberStore& store() const { return store_; }
  const std::optional<Notice>& input_damage() const { return input_damage_; }
  const Facts& facts() const { return facts_; }
  const SchemaSet& schemas() const { return *schemas_; }
  const std::optional<PageLayout>& page_layout() const { return *page_layout_; }
  bool has_facts() const { return has_facts_; }
  bool has_end() const;  // Even a damaged one.
  // Empty unless the end member is intact.
  const std::optional<EventTotals>& stated_totals() const { return stated_totals_; }
  const std::vector<StoredObject>& objects() const { return objects_; }

  // Gives `use` the member's content. If it cannot be read, or `use` throws Error, the member is
  // marked as damaged and the result is false.
  bool Read(Member& member, const std::function<void(std::string& content)>& use);

  // Whether events may depend on records that are missing after the last intact history member.
  bool LacksLateHistory(uint64_t next_sequence, uint64_t last_number) const;
  std::optional<std::string> ReadObject(const StoredObject& object);
  // Checks the members that nothing else reads unless asked.
  void VerifyPartsAndUnknown();

 private:
  void ReadDescription(Member& member, const std::string& content);
  void IndexObjects();

  MemberStore store_;
  std::optional<Notice> input_damage_;
  Facts facts_;
  bool has_facts_ = false;
  std::shared_ptr<SchemaSet> schemas_ = std::make_shared<SchemaSet>();
  std::shared_ptr<std::optional<PageLayout>> page_layout_ =
      std::make_shared<std::optional<PageLayout>>();
  std::optional<EventTotals> stated_totals_;
  std::optional<uint64_t> stated_history_members_;
  std::vector<StoredObject> objects_;
};

using Segments = std::vector<std::unique_ptr<Segment>>;

// Reads every member of a kind. `keep` returns how many bytes of it stay in memory, and the
// capture is refused with an Error if those pass their limit.
void ReadAllMembers(const Segments& segments, MemberKind kind,
                    const std::function<size_t(Segment&, Member&, std::string& content)>& keep);

}  // namespace kmem
