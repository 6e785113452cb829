#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"

// Single events, for the views that list them instead of adding them up.
namespace kmem {

struct EventChoice {
  bool other_tasks = false;         // Also the events of tasks outside the recording's scope.
  std::vector<std::string> events;  // Glob patterns, with or without "kmem:". Empty for all.
};

// Calls `visit` in replay order, until it returns false, for each event that `choice` and the
// replay's filter let through. A filter on what was allocated (its site, cache, order, ...) lets
// through those allocations and the frees that end them. No event is kept in memory.
using EventVisitor = std::function<bool(const Batch& batch, const Event& event)>;
void ForEachChosenEvent(Replay& replay, const EventChoice& choice, const EventVisitor& visit);

// A place in one event. A user-space Site stands for every process, wherever each mapped it.
struct EventPlace {
  SiteId id = SiteId::kUnknown;
  std::optional<uint64_t> user_address;

  bool operator==(const EventPlace&) const = default;
  Site AsSite(const Catalog& catalog) const;  // With this event's address.
};

// What an event means, beyond its fields.
struct EventDetails {
  const Schema& schema;
  const KmemFields& fields;
  const NamedTask& task;
  // The call_site field, a page allocation's caller, or the instruction of a sample.
  EventPlace site;
  std::span<const EventPlace> stack;  // It lasts until the next event is explained.
  std::optional<std::string> gfp;
  std::optional<PageIdentity> page;  // Empty if the event is not about a page.
};

class EventExplainer {
 public:
  // `replay` must outlive the explainer, and the explainer its answers.
  explicit EventExplainer(Replay& replay) : replay_(replay) {}

  EventDetails Explain(const Batch& batch, const Event& event);

  // Parts of Explain that look up no names.
  const Schema& SchemaOf(const Batch& batch, const Event& event) const;
  const KmemFields& FieldsOf(const Schema& schema);
  std::optional<PageIdentity> PageOf(const Batch& batch, const Event& event);

 private:
  EventPlace SiteOf(const Batch& batch, const Event& event);
  std::span<const EventPlace> StackOf(const Batch& batch, const Event& event);

  Replay& replay_;
  std::map<SchemaId, KmemFields> fields_;
  std::vector<EventPlace> stack_;
};

// A field as JSON gives it. An address is hex, or null if it only stands in for a name.
Value FieldValue(const Batch& batch, const Event& event, const Schema& schema, uint32_t index);

// Why a page has only one of its two names.
Notice MissingPageLayoutNotice();

}  // namespace kmem
