#include "kmem/analysis/lifetimes/shape_plan.h"

#include "kmem/format/bytes.h"
#include "kmem/format/intern_table.h"

namespace kmem {

size_t ShapePlanner::OriginKeyHash::operator()(const OriginKey& key) const {
  return static_cast<size_t>(HashWords<uint64_t>(0, key));
}

const KmemFields& ShapePlanner::FieldsOf(SchemaId schema) {
  if (schema >= fields_.size()) fields_.resize(schema + 1);
  std::optional<KmemFields>& fields = fields_[schema];
  if (!fields) fields.emplace(*inputs_.schemas.Find(schema));
  return *fields;
}

bool ShapePlanner::Matters(const Shape& shape) {
  const std::optional<Effect>& effect = FieldsOf(shape.schema).effect;
  return effect && options_.kinds.Has(effect->kind);
}

ShapePlan ShapePlanner::Plan(const Batch& batch, const Shape& shape, uint64_t time_ns) {
  using Action = ShapePlan::Action;
  if (!Matters(shape)) return {.action = Action::kNothing};
  const KmemFields& fields = FieldsOf(shape.schema);
  const Schema& schema = SchemaOf(shape);
  const auto [kind, allocates] = *fields.effect;
  const bool object = !InfoOf(kind).in_page_frames;
  ShapePlan plan{
      .action = Action::kPages, .kind = kind, .allocates = allocates, .role = fields.role};
  if (object) plan.action = allocates ? Action::kAllocateObject : Action::kFreeObject;
  plan.page_is_pointer = !object && !fields.pfn;
  const uint32_t address = object ? *fields.ptr : fields.pfn.value_or(fields.page.value_or(0));
  plan.address_bytes = static_cast<uint8_t>(schema.fields[address].size);
  if (address != schema.address_field) plan.fixed_address = batch.Value(shape, address);
  if (!object && fields.pfn && fields.page) {
    // A null `page` is a failure, whatever the pfn says.
    plan.page_beside_pfn = fields.page == schema.address_field;
    if (!plan.page_beside_pfn && batch.Value(shape, *fields.page) == 0) {
      plan.fixed_address = AllOnes(plan.address_bytes);
    }
  }
  if (!object) {
    plan.order =
        static_cast<uint32_t>(std::min<uint64_t>(batch.Value(shape, *fields.order), UINT32_MAX));
  }
  plan.large = fields.role == EventRole::kKmalloc &&
               batch.Value(shape, *fields.bytes_alloc) > LargestKmallocClass();
  if (plan.action == Action::kFreeObject) {
    if (fields.call_site) {
      plan.site =
          catalog_.KernelSite(batch.Value(shape, *fields.call_site), time_ns, Names::Use::kExact);
    }
    if (fields.cache_name) {
      plan.cache = batch.strings[static_cast<size_t>(batch.Value(shape, *fields.cache_name))];
    }
  }
  return plan;
}

void ShapePlanner::AddOrigin(const Batch& batch, const Shape& shape, uint64_t time_ns,
                             ShapePlan& plan) {
  const KmemFields& fields = FieldsOf(shape.schema);
  const Schema& schema = SchemaOf(shape);
  const auto raw = [&](std::optional<uint32_t> field) -> uint64_t {
    if (!field) return 0;
    const uint64_t value = batch.Value(shape, *field);
    if (schema.fields[*field].is_integer()) return value;
    return NumberOfString(batch.strings[static_cast<size_t>(value)]);
  };
  AllocatorFrames::Caller caller;
  if (InfoOf(plan.kind).in_page_frames) {
    caller =
        inputs_.allocator_frames.FindCaller(batch.Stack(shape.kernel_stack), time_ns, catalog_);
  } else {
    caller.site = catalog_.KernelSite(raw(fields.call_site), time_ns, Names::Use::kExact);
  }
  const OriginKey key = {uint64_t{shape.schema} << 33 | uint64_t{IndexOf(caller.site)} << 1 |
                             (caller.for_slab ? 1U : 0U),
                         raw(fields.bytes_req),
                         raw(fields.bytes_alloc),
                         raw(fields.gfp_flags),
                         raw(fields.node),
                         raw(fields.cache_name),
                         uint64_t{IndexOf(caller.for_vmalloc)} << 32 | plan.order,
                         raw(fields.migratetype)};
  const auto [known, added] = origins_.try_emplace(key);
  if (added) {
    const OriginId id = catalog_.InternOrigin(MakeOrigin(batch, shape, caller, plan));
    known->second = {id, inputs_.filter.AcceptsOrigin(FactsOf(catalog_.origin(id), shape))};
  }
  plan.origin = &catalog_.origin(known->second.id);
  plan.chosen = known->second.chosen;
  plan.names_node = plan.origin->node >= 0;
  if (plan.chosen && (options_.details.owner || inputs_.filter.NamesOwners())) {
    plan.ownership = owners_.Find(caller.site, batch.Stack(shape.kernel_stack), time_ns);
    plan.chosen = inputs_.filter.AcceptsOwner(
        {*plan.origin, catalog_, inputs_.facts.target, nullptr, plan.ownership.owner});
  }
}

EmptyResult ShapePlanner::ExplainEmpty(const Batch& batch, const Shape& shape, uint64_t time_ns,
                                       const ShapePlan& plan) {
  std::vector<SiteId> stack;
  for (const uint64_t frame : batch.Stack(shape.kernel_stack)) {
    stack.push_back(catalog_.KernelSite(frame, time_ns, Names::Use::kReturnAddress));
    if (IsCaller(catalog_.site(stack.back()).role)) break;
  }
  return ExplainEmptyResult(FactsOf(*plan.origin, shape), stack);
}

OriginFacts ShapePlanner::FactsOf(const Origin& origin, const Shape& shape) {
  OriginFacts facts{origin, catalog_, inputs_.facts.target};
  if (const std::optional<uint32_t> flags = FieldsOf(shape.schema).gfp_flags) {
    const std::optional<ValueNames>& names = SchemaOf(shape).fields[*flags].names;
    if (names) facts.gfp_names = &*names;
  }
  return facts;
}

uint64_t ShapePlanner::NumberOfString(const std::string& text) {
  return string_numbers_.try_emplace(text, string_numbers_.size()).first->second;
}

Origin ShapePlanner::MakeOrigin(const Batch& batch, const Shape& shape,
                                AllocatorFrames::Caller caller, const ShapePlan& plan) {
  const KmemFields& fields = FieldsOf(shape.schema);
  const Schema& schema = SchemaOf(shape);
  Origin origin{.kind = plan.kind,
                .role = fields.role,
                .site = caller.site,
                .gfp = GfpText(batch, shape, schema, fields)};
  if (fields.gfp_flags && schema.fields[*fields.gfp_flags].is_integer()) {
    origin.gfp_bits = batch.Value(shape, *fields.gfp_flags);
  }
  if (InfoOf(plan.kind).in_page_frames) {
    origin.order = plan.order;
    origin.bytes_requested = origin.bytes_allocated = BytesOfOrder(plan.order);
    origin.for_slab = caller.for_slab;
    origin.for_vmalloc = caller.for_vmalloc;
    origin.by_pointer = plan.page_is_pointer && !inputs_.page_layout;
    if (fields.migratetype) {
      origin.migratetype = static_cast<int32_t>(batch.Value(shape, *fields.migratetype));
    }
    return origin;
  }
  origin.bytes_requested = batch.Value(shape, *fields.bytes_req);
  origin.bytes_allocated = batch.Value(shape, *fields.bytes_alloc);
  if (fields.node) origin.node = static_cast<int32_t>(batch.Value(shape, *fields.node));
  if (fields.cache_name) {
    const std::string& name =
        batch.strings[static_cast<size_t>(batch.Value(shape, *fields.cache_name))];
    if (!name.empty()) origin.cache = catalog_.caches().Canonical(name);
  } else if (fields.role == EventRole::kKmalloc) {
    const bool large = origin.bytes_allocated > LargestKmallocClass();
    origin.cache = large ? "kmalloc-large" : KmallocCacheName(origin.bytes_allocated);
    origin.cache_inferred = true;
  }
  return origin;
}

uint64_t ShapePlanner::BytesOfOrder(uint32_t order) const {
  // A failed request may have any order; no page size is large enough to overflow with these.
  return order < 32 ? inputs_.facts.target.page_size.value_or(0) << order : 0;
}

}  // namespace kmem
