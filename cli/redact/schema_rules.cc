#include "kmem/cli/redact/schema_rules.h"

#include <optional>

#include "kmem/analysis/lifetimes/kmem_event.h"
#include "kmem/cli/redact/allow_list.h"

namespace kmem {
namespace {

constexpr std::string_view kPlainNumberFields =
    "bytes_req bytes_alloc size align gfp_flags node accounted pfn order migratetype cold failed "
    "reserved is_atomic alloc_order fallback_order alloc_migratetype fallback_migratetype "
    "change_ownership common_flags common_preempt_count";

// Any other may be a probe, whose maker chose its name.
constexpr std::string_view kKernelSystems =
    "kmem percpu vmalloc vmscan compaction migrate oom pagemap filemap huge_memory thp cma mmap "
    "memcg page_isolation page_ref writeback sched signal task irq timer workqueue rcu module "
    "cgroup block net skb sock tcp napi exceptions syscalls raw_syscalls";
constexpr std::string_view kGenericSamples =
    "page-faults faults minor-faults major-faults cpu-clock task-clock context-switches cycles "
    "instructions cache-misses mem-loads mem-stores dummy";

std::optional<FieldRule> RuleOfField(const Field& field) {
  if (field.kind == FieldKind::kString) {
    if (field.name == "gfp_flags") return FieldRule::kFlagNames;
    if (field.name == "name") return FieldRule::kCacheName;
  }
  if (!field.is_integer()) return std::nullopt;
  if (field.name == "call_site") return FieldRule::kCode;
  if (IsAllowed(field.name, "ptr addr va_start")) return FieldRule::kPointer;
  if (IsAllowed(field.name, "page new_page")) return FieldRule::kPage;
  if (IsAllowed(field.name, kPlainNumberFields)) return FieldRule::kNumber;
  return std::nullopt;
}

std::string NameOfOtherEvent(const Schema& schema, StandIns& stand_ins, Tally& tally) {
  const std::string_view head = std::string_view(schema.name).substr(0, schema.name.find(':'));
  if (schema.is_tracepoint && IsAllowed(head, kKernelSystems)) return schema.name;
  if (!schema.is_tracepoint && IsAllowed(head, kGenericSamples)) return std::string(head);
  tally.Replaced("the names of events that may be a user's own, by event1, event2, ...");
  return (schema.is_tracepoint ? "redacted:" : "") + stand_ins.Numbered("event", schema.name);
}

}  // namespace

SchemaRules MakeSchemaRules(const Schema& original, StandIns& stand_ins, Tally& tally) {
  SchemaRules rules{{original.id, original.name, original.is_tracepoint}};
  if (RoleOfEventName(original.name) == EventRole::kOther) {
    rules.schema.name = NameOfOtherEvent(original, stand_ins, tally);
    if (!original.fields.empty()) tally.Removed("the fields of -e events and of samples");
    return rules;
  }
  for (uint32_t i = 0; i < original.fields.size(); ++i) {
    const std::optional<FieldRule> rule = RuleOfField(original.fields[i]);
    if (!rule) {
      tally.Removed("the fields of memory events that no figure needs");
      continue;
    }
    if (i == original.address_field) {
      rules.schema.address_field = static_cast<uint32_t>(rules.sources.size());
    }
    rules.sources.push_back({i, *rule});
    Field& field = rules.schema.fields.emplace_back(original.fields[i]);
    if (field.is_integer() && *rule != FieldRule::kNumber) {
      field.size = 8;  // The new addresses need it, whatever the target's word.
      field.names.reset();
    }
  }
  return rules;
}

}  // namespace kmem
