#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/query/report.h"
#include "kmem/reader/capture.h"

// A capture's description, as `info` and the overview give it.
namespace kmem {

// For programs, at "target" and "events".
Table TargetRecord(const Target& target);
Table EventsRecord(Capture& capture);

// Of the events that occur, by name.
Value::Object EventCountsByName(Capture& capture);

// "64-bit little-endian"; empty if neither is known.
std::optional<std::string> WordDescription(const Target& target);
// "whole system, CPUs 0-1"; empty if nothing is known.
std::optional<std::string> ScopeDescription(const Scope& scope);
// "12", or "at least 12" where a loss was of unknown size.
std::string LossDescription(const Capture& capture);

}  // namespace kmem
