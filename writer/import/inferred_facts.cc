#include "kmem/writer/import/inferred_facts.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "kmem/format/text.h"

namespace kmem {
namespace {

bool NamesGfpFlag(const Schema& schema, std::string_view ending) {
  const std::optional<uint32_t> index = schema.FieldIndex("gfp_flags");
  if (!index || !schema.fields[*index].names) return false;
  const auto& entries = schema.fields[*index].names->entries;
  return std::any_of(entries.begin(), entries.end(),
                     [&](const auto& entry) { return entry.name.ends_with(ending); });
}

}  // namespace

void InferFromArch(Target& target) {
  if (!target.arch) return;
  const std::string& arch = *target.arch;
  const bool x86 = arch == "x86_64" || GlobMatch("i?86", arch);
  const bool arm32 = GlobMatch("armv*", arch) && !GlobMatch("armv8*", arch);  // armv8l is arm64's.
  if (!target.page_size && (x86 || arm32 || arch == "s390x")) target.page_size = 4096;
  if (target.word_bits) return;
  if (arch.find("64") != std::string::npos || arch == "s390x") {
    target.word_bits = 64;
  } else if (x86 || arm32 || arch == "ppc" || arch == "mips") {
    target.word_bits = 32;
  }
}

void InferMigrateTypes(std::span<const Schema> schemas, Facts& facts) {
  const auto schema = std::find_if(schemas.begin(), schemas.end(), [](const Schema& each) {
    return each.FieldIndex("migratetype").has_value();
  });
  if (schema == schemas.end()) return;
  if (const auto version = MajorAndMinorOf(facts.target.release.value_or(""))) {
    AssumeMigrateTypes(*version >= std::pair<uint64_t, uint64_t>(4, 4), "the kernel's release",
                       facts);
    return;
  }
  // The same release split __GFP_WAIT.
  const bool is_new = NamesGfpFlag(*schema, "GFP_DIRECT_RECLAIM");
  if (is_new || NamesGfpFlag(*schema, "GFP_WAIT")) {
    AssumeMigrateTypes(is_new, "the names of the kernel's GFP flags", facts);
  }
}

void AssumeMigrateTypes(bool movable_is_one, std::string_view basis, Facts& facts) {
  facts.target.migrate_types = {"UNMOVABLE", "RECLAIMABLE", "MOVABLE"};
  if (movable_is_one) std::swap(facts.target.migrate_types[1], facts.target.migrate_types[2]);
  facts.target.assumed.emplace_back("migrate_types");
  facts.recording.notices.push_back(
      {"assumed_migrate_types",
       fmt::format("the names of migrate types 0 to 2 are assumed from {}", basis)});
}

}  // namespace kmem
