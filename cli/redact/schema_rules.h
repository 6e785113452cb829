#pragma once

#include <cstdint>
#include <vector>

#include "kmem/cli/redact/stand_ins.h"
#include "kmem/format/schema.h"

namespace kmem {

// What the value of a field is, and so how it is redacted.
enum class FieldRule : uint8_t { kNumber, kCode, kPointer, kPage, kFlagNames, kCacheName };

// What is left of a schema: the fields of memory events that are known to be safe or that can be
// remapped, and none of any other event.
struct SchemaRules {
  struct Source {
    uint32_t field;  // Of the original.
    FieldRule rule;
  };

  Schema schema;
  std::vector<Source> sources;  // For each field of `schema`.
};

SchemaRules MakeSchemaRules(const Schema& original, StandIns& stand_ins, Tally& tally);

}  // namespace kmem
