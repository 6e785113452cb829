#pragma once

#include <span>

#include "kmem/format/facts.h"
#include "kmem/format/schema.h"

// Facts that no imported file states, but that follow from those it does.
namespace kmem {

// Fills in the word size and the page size where the architecture allows only one.
void InferFromArch(Target& target);

// If an event has a migrate type, names types 0 to 2, marks them as assumed and says so. Their
// order changed in Linux 4.4, so it needs the release or else the names of the GFP flags.
void InferMigrateTypes(std::span<const Schema> schemas, Facts& facts);

// The same where the caller has other evidence, which `basis` names for the notice.
void AssumeMigrateTypes(bool movable_is_one, std::string_view basis, Facts& facts);

}  // namespace kmem
