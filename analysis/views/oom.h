#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "kmem/analysis/census/incident.h"
#include "kmem/analysis/query/report.h"

// A log may have more incidents than fit in memory, so this view takes them one at a time.
namespace kmem {

// Names the code whose allocation failed, by the rule for an allocation's owner.
class IncidentCallers {
 public:
  struct Caller {
    std::optional<std::string> function;
    std::optional<std::string> module;
  };
  const Caller& Find(const Incident& incident);

 private:
  std::unordered_map<std::string, Caller> by_stack_;
};

// An element of `incidents`. `rows` limits each of its lists of zones, caches and tasks.
Value::Object IncidentObject(const Incident& incident, const IncidentCallers::Caller& caller,
                             size_t rows);

// The report for people: a count by cause, a list, and some incidents in full.
class OomText {
 public:
  // With `all_in_full`, each of the first `limit` is; otherwise the first of each kind and cause.
  OomText(std::optional<uint64_t> limit, bool all_in_full)
      : limit_(limit), all_in_full_(all_in_full) {}

  void Add(const Incident& incident, uint64_t number,
           const std::optional<Table>& suspects = std::nullopt);
  std::vector<Table> TakeTables();

 private:
  struct InFull {
    bool is_first_of_its_cause = false;
    std::vector<Table> tables;
  };

  std::optional<uint64_t> limit_;
  bool all_in_full_;
  IncidentCallers callers_;
  uint64_t incidents_ = 0;
  std::map<std::pair<IncidentKind, std::string>, uint64_t> by_cause_;
  std::vector<std::vector<Value>> list_;
  std::vector<InFull> in_full_;
};

}  // namespace kmem
