#include "kmem/analysis/lifetimes/kmem_event.h"

#include <algorithm>
#include <array>

#include "kmem/format/bytes.h"
#include "kmem/format/probe_event.h"
#include "kmem/format/text.h"

namespace kmem {

EventRole RoleOfEventName(std::string_view name) {
  static constexpr auto kRoles = std::to_array<std::pair<std::string_view, EventRole>>({
      {"kmem:kmalloc", EventRole::kKmalloc},
      {"kmem:kmalloc_node", EventRole::kKmalloc},
      {"kmem:kmem_cache_alloc", EventRole::kCacheAlloc},
      {"kmem:kmem_cache_alloc_node", EventRole::kCacheAlloc},
      {"kmem:kfree", EventRole::kKfree},
      {"kmem:kmem_cache_free", EventRole::kCacheFree},
      {"kmem:mm_page_alloc", EventRole::kPageAlloc},
      {"kmem:mm_page_free", EventRole::kPageFree},
      {"kmem:mm_page_free_direct", EventRole::kPageFree},
      {"kmem:mm_page_free_batched", EventRole::kPageFreeBatched},
      {"kmem:mm_pagevec_free", EventRole::kPageFreeBatched},
      {"kmem:mm_page_alloc_extfrag", EventRole::kPageFallback},
      {"percpu:percpu_alloc_percpu", EventRole::kPercpuAlloc},
      {"percpu:percpu_free_percpu", EventRole::kPercpuFree},
      {kRangeTaken, EventRole::kVmalloc},
      {kRangeReleased, EventRole::kVfree},
      {InfoOf(ProbeEvent::kVmalloc).schema_name, EventRole::kVmalloc},
      {InfoOf(ProbeEvent::kVfree).schema_name, EventRole::kVfree},
      {InfoOf(ProbeEvent::kKfreeRcu).schema_name, EventRole::kRcuFree},
      {InfoOf(ProbeEvent::kSlabAllocBulk).schema_name, EventRole::kCacheAlloc},
      {InfoOf(ProbeEvent::kSlabFreeBulk).schema_name, EventRole::kBulkFree},
      {InfoOf(ProbeEvent::kPageAllocBulk).schema_name, EventRole::kPageAlloc},
      {InfoOf(ProbeEvent::kPageAllocContig).schema_name, EventRole::kPageAlloc},
      {InfoOf(ProbeEvent::kPageMove).schema_name, EventRole::kPageMove},
  });
  for (const auto& [known, role] : kRoles) {
    if (known == name) return role;
  }
  return EventRole::kOther;
}

namespace {

bool HasFieldsOfRole(const KmemFields& fields) {
  if (fields.role == EventRole::kPageMove) return fields.page && fields.new_page && !fields.pfn;
  if (fields.role == EventRole::kPercpuAlloc) return fields.ptr && fields.bytes_req;
  if (!fields.effect) return fields.pfn || fields.page;
  if (InfoOf(fields.effect->kind).in_page_frames)
    return (fields.pfn || fields.page) && fields.order;
  return fields.ptr && (!fields.effect->allocates || (fields.bytes_req && fields.bytes_alloc));
}

}  // namespace

KmemFields::KmemFields(const Schema& schema)
    : role(RoleOfEventName(schema.name)),
      effect(EffectOf(role)),
      is_range(schema.name == kRangeTaken || schema.name == kRangeReleased),
      is_probe(schema.name.starts_with(kProbeSystem)) {
  if (role == EventRole::kOther) return;
  const auto find = [&](std::string_view name, bool integer, bool text) -> std::optional<uint32_t> {
    const std::optional<uint32_t> index = schema.FieldIndex(name);
    if (!index) return std::nullopt;
    const Field& field = schema.fields[*index];
    const bool fits = field.is_integer() ? integer : text && field.kind == FieldKind::kString;
    return fits ? index : std::nullopt;
  };
  call_site = find("call_site", true, false);
  if (is_range) {
    ptr = find(role == EventRole::kVmalloc ? "addr" : "va_start", true, false);
    bytes_req = bytes_alloc = find("size", true, false);
    failed = find("failed", true, false);
  } else if (effect && !InfoOf(effect->kind).in_page_frames) {
    const KindInfo::Fields& names = InfoOf(effect->kind).fields;
    ptr = find(names.address, true, false);
    bytes_req = find(names.requested, true, false);
    bytes_alloc = find(names.allocated, true, false);
  }
  gfp_flags = find("gfp_flags", true, true);
  node = find("node", true, false);
  accounted = find("accounted", true, false);
  cache_name = find("name", false, true);
  pfn = find("pfn", true, false);
  page = find("page", true, false);
  order = find("order", true, false);
  migratetype = find("migratetype", true, false);
  new_page = find("new_page", true, false);
  if (HasFieldsOfRole(*this)) return;
  role = EventRole::kOther;
  effect.reset();
}

bool KnowsAreasByRanges(const SchemaSet& schemas) {
  bool has_ranges = false;
  for (const Schema& schema : schemas.all()) {
    if (schema.name == InfoOf(ProbeEvent::kVmalloc).schema_name) return false;
    has_ranges = has_ranges || (schema.name == kRangeTaken && KmemFields(schema).effect);
  }
  return has_ranges;
}

std::optional<std::string> GfpText(const Batch& batch, const Shape& shape, const Schema& schema,
                                   const KmemFields& fields) {
  if (!fields.gfp_flags) return std::nullopt;
  const Field& field = schema.fields[*fields.gfp_flags];
  const uint64_t value = batch.Value(shape, *fields.gfp_flags);
  if (field.is_integer()) return field.names ? field.names->Format(value) : Hex(value);
  const std::string& text = batch.strings[static_cast<size_t>(value)];
  if (text.empty()) return std::nullopt;
  return text;
}

std::string MigrateTypeName(const Target& target, int64_t migratetype) {
  if (migratetype < 0 || static_cast<uint64_t>(migratetype) >= target.migrate_types.size()) {
    return std::to_string(migratetype);
  }
  return target.migrate_types[static_cast<size_t>(migratetype)];
}

std::optional<uint32_t> NodeOfCpu(const Target& target, uint32_t cpu) {
  for (const NumaNode& node : target.nodes) {
    if (std::find(node.cpus.begin(), node.cpus.end(), cpu) != node.cpus.end()) return node.id;
  }
  return std::nullopt;
}

PageIdentity IdentifyPage(const Batch& batch, const Event& event, const Schema& schema,
                          const KmemFields& fields, const std::optional<PageLayout>& layout) {
  PageIdentity identity;
  if (fields.page) {
    identity.page = batch.Value(event, schema, *fields.page);
    if (identity.page == 0) return {};
  }
  if (fields.pfn) {
    identity.pfn = batch.Value(event, schema, *fields.pfn);
    if (IsFailedPfn(*identity.pfn, schema.fields[*fields.pfn].size)) return {};
  }
  if (layout && identity.pfn) {
    if (const auto page = layout->PfnToPage(*identity.pfn)) identity.page = page;
  } else if (layout && identity.page) {
    identity.pfn = layout->PageToPfn(*identity.page);
  }
  return identity;
}

}  // namespace kmem
