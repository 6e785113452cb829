#include "kmem/analysis/lifetimes/shape_plan.h"

#include "kmem/analysis/lifetimes/gfp_flags.h"
#include "kmem/format/bytes.h"
#include "kmem/format/intern_table.h"

namespace kmem {
namespace {

// The event has the size of one CPU's copy.
void SizeForAllCpus(Origin& origin, const KmemFields& fields, const Target& target) {
  uint64_t all = 0;
  if (__builtin_mul_overflow(origin.bytes_requested, PercpuCopies(target), &all)) all = UINT64_MAX;
  if (!fields.bytes_alloc) origin.bytes_allocated = all;
  origin.bytes_requested =
      target.possible_cpus ? std::min(all, origin.bytes_allocated) : origin.bytes_allocated;
}

}  // namespace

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
  const KmemFields& fields = FieldsOf(shape.schema);
  // The frees of its pages may go by pfn, and would never meet it.
  if (fields.is_probe && !fields.ptr && !fields.pfn && !inputs_.page_layout) return false;
  if (fields.is_range) {
    if (!follows_ranges_) follows_ranges_ = KnowsAreasByRanges(inputs_.schemas);
    if (!*follows_ranges_) return false;
  }
  return options_.kinds.ChangedBy(fields.role);
}

ShapePlan ShapePlanner::Plan(const Batch& batch, const Shape& shape, uint64_t time_ns) {
  using Action = ShapePlan::Action;
  if (!Matters(shape)) return {.action = Action::kNothing};
  const KmemFields& fields = FieldsOf(shape.schema);
  const Schema& schema = SchemaOf(shape);
  const auto [kind, allocates] = *fields.effect;
  if (fields.is_range && allocates &&
      ((fields.failed && batch.Value(shape, *fields.failed) != 0) ||
       !FindRangeCaller(batch.Stack(shape.kernel_stack), time_ns, catalog_))) {
    return {.action = Action::kNothing};
  }
  const bool object = !InfoOf(kind).in_page_frames;
  ShapePlan plan{
      .action = Action::kPages, .kind = kind, .allocates = allocates, .role = fields.role};
  if (object) plan.action = allocates ? Action::kAllocateObject : Action::kFreeObject;
  plan.is_probe = fields.is_probe;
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
  if (fields.role == EventRole::kPageMove) {
    plan.action = Action::kMovePages;
    if (fields.new_page != schema.address_field) {
      plan.fixed_new_page = batch.Value(shape, *fields.new_page);
    }
  } else if (!object) {
    plan.order =
        static_cast<uint32_t>(std::min<uint64_t>(batch.Value(shape, *fields.order), UINT32_MAX));
  }
  plan.large = fields.role == EventRole::kKmalloc &&
               batch.Value(shape, *fields.bytes_alloc) > LargestKmallocClass();
  if (plan.action == Action::kFreeObject) {
    if (fields.role == EventRole::kRcuFree) plan.action = Action::kGiveUpObject;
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

AllocatorFrames::Caller ShapePlanner::FindCaller(const Batch& batch, const Shape& shape,
                                                 uint64_t time_ns, Kind kind) {
  const std::span<const uint64_t> stack = batch.Stack(shape.kernel_stack);
  if (InfoOf(kind).in_page_frames)
    return inputs_.allocator_frames.FindCaller(stack, time_ns, catalog_);
  if (FieldsOf(shape.schema).is_range) {
    return {FindRangeCaller(stack, time_ns, catalog_).value_or(SiteId::kUnknown)};
  }
  const std::optional<uint32_t> field = FieldsOf(shape.schema).call_site;
  const SiteId site =
      catalog_.KernelSite(field ? batch.Value(shape, *field) : 0, time_ns, Names::Use::kExact);
  return {kind == Kind::kPercpu ? FindPercpuCaller(site, stack, time_ns, catalog_) : site};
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
  const AllocatorFrames::Caller caller = FindCaller(batch, shape, time_ns, plan.kind);
  const OriginKey key = {uint64_t{shape.schema} << 33 | uint64_t{IndexOf(caller.site)} << 1 |
                             (caller.for_slab ? 1U : 0U),
                         raw(fields.bytes_req),
                         raw(fields.bytes_alloc),
                         raw(fields.gfp_flags),
                         raw(fields.node),
                         raw(fields.cache_name),
                         uint64_t{IndexOf(caller.for_vmalloc)} << 32 | plan.order,
                         raw(fields.migratetype) << 1 | (raw(fields.accounted) != 0 ? 1U : 0U),
                         IndexOf(caller.nearest)};
  const auto [known, added] = origins_.try_emplace(key);
  if (added) {
    Origin origin = MakeOrigin(batch, shape, caller, plan);
    origin.accounted = IsAccounted(origin, batch, shape);
    const OriginId id = catalog_.InternOrigin(origin);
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

std::optional<bool> ShapePlanner::IsAccounted(const Origin& origin, const Batch& batch,
                                              const Shape& shape) {
  const std::optional<uint32_t> field = FieldsOf(shape.schema).accounted;
  if (field) return batch.Value(shape, *field) != 0;
  if (HasGfpFlag(FactsOf(origin, shape), "__GFP_ACCOUNT") == Match::kYes) return true;
  // A cache may ask for it by itself.
  const bool flags_have_names = origin.gfp && !origin.gfp->starts_with("0x");
  if (!flags_have_names || origin.role == EventRole::kCacheAlloc) return std::nullopt;
  if (origin.kind != Kind::kPage) return false;
  // The pages of processes and files are charged after they were allocated. Most can be moved, and
  // a driver may ask for the others in the same way.
  if (HasGfpFlag(FactsOf(origin, shape), "__GFP_MOVABLE") == Match::kYes) return true;
  return origin.gfp->find("USER") == std::string::npos ? std::optional(false) : std::nullopt;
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
                .gfp = GfpText(batch, shape, schema, fields),
                .backs = BackedKind(plan.kind, caller, catalog_)};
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
  if (fields.bytes_alloc) origin.bytes_allocated = batch.Value(shape, *fields.bytes_alloc);
  if (plan.kind == Kind::kPercpu) SizeForAllCpus(origin, fields, inputs_.facts.target);
  if (fields.is_range) {  // Without its guard page.
    const uint64_t guard = inputs_.facts.target.page_size.value_or(4096);
    origin.bytes_requested = origin.bytes_allocated -= std::min(guard, origin.bytes_allocated);
  }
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
