// Kernel logs, through to the tables of `oom`.
#include <string>

#include "fuzz/target.h"
#include "kmem/analysis/census/kernel_log.h"
#include "kmem/analysis/views/oom.h"
#include "kmem/cli/render/json_writer.h"

namespace kmem {
namespace {

std::string IncidentsOfLog(std::string_view log, size_t piece_bytes) {
  std::string json;
  IncidentCallers callers;
  OomText text(std::nullopt, false);
  uint64_t number = 0;
  KernelLogReader reader([&](const Incident& incident) {
    Require(!incident.reasons.empty(), "an incident has a reason");
    Require(incident.cause == "unknown" || incident.reasons.front().reason != "no_figures",
            "no cause is named without figures");
    AppendJson(json, IncidentObject(incident, callers.Find(incident), SIZE_MAX));
    text.Add(incident, ++number);
  });
  for (size_t at = 0; at < log.size(); at += piece_bytes) reader.Feed(log.substr(at, piece_bytes));
  reader.Finish();
  text.TakeTables();
  return json;
}

void FuzzKernelLog(std::string_view input) {
  Require(IncidentsOfLog(input, input.size()) == IncidentsOfLog(input, 61),
          "it does not matter where a read ends");
}

const bool kKernelLogAdded = AddFuzzTarget("kernel_log", FuzzKernelLog);

}  // namespace
}  // namespace kmem
