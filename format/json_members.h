#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/facts.h"
#include "kmem/format/object.h"
#include "kmem/format/page_layout.h"
#include "kmem/format/schema.h"
#include "kmem/format/totals.h"
#include "kmem/format/version.h"

namespace kmem {

struct Mark {
  uint64_t version = kFormatVersion;
  std::vector<std::string> required_features;
};

inline constexpr const char* kSamplingFeature = "sampling";

struct SchemaList {
  std::vector<Schema> schemas;
};

// It repeats the description, so that damage to the first members costs nothing.
struct EndMember {
  Facts facts;
  std::vector<Schema> schemas;
  std::optional<PageLayout> page_layout;
  EventTotals totals;
  uint64_t history_members = 0;
};

// For Mark, Facts, SchemaList, PageLayout, Snapshot, ObjectInfo and EndMember. Decoding skips
// unknown keys, and throws Error for what is malformed or nested past the limit.
template <typename Member>
std::string EncodeJson(const Member& member);
template <typename Member>
Member DecodeJson(std::string_view text);

}  // namespace kmem
