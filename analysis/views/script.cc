#include "kmem/analysis/views/script.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "kmem/analysis/samples/mem_samples.h"
#include "kmem/format/kernel_symbols.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// Leaves a replay, which has no other way to stop early.
struct EnoughEvents : std::exception {};

bool EventNameMatches(const std::vector<std::string>& patterns, std::string_view name) {
  const std::string_view short_name = name.substr(name.find(':') + 1);
  return patterns.empty() ||
         std::any_of(patterns.begin(), patterns.end(), [&](const std::string& pattern) {
           return GlobMatch(pattern, name) || GlobMatch(pattern, short_name);
         });
}

// Passes on the events at which the engine has something to say of a chosen allocation.
class ChosenLifetimeEvents : public LifetimeObserver {
 public:
  explicit ChosenLifetimeEvents(std::function<void(const Batch&, const Event&)> pass)
      : pass_(std::move(pass)) {}

  void OnEvent(const Batch& batch, const Event& event) override {
    batch_ = &batch;
    event_ = &event;
  }
  void OnAllocate(const Allocation& /*allocation*/, const Origin& /*origin*/) override { Pass(); }
  void OnFailure(const Allocation& /*attempt*/, const Origin& /*origin*/) override { Pass(); }
  void OnFree(const Allocation& /*allocation*/, const Origin& /*origin*/, const Free& free,
              Portion /*portion*/) override {
    if (!free.inferred) Pass();
  }

 private:
  // Once, though one free may end several blocks.
  void Pass() {
    if (event_ != nullptr) pass_(*batch_, *std::exchange(event_, nullptr));
  }

  std::function<void(const Batch&, const Event&)> pass_;
  const Batch* batch_ = nullptr;
  const Event* event_ = nullptr;
};

// Tracepoints that the engine has no use for still name pages, call sites and flags the same way.
void FindFamiliarFields(const Schema& schema, KmemFields& fields) {
  fields.call_site = schema.IntegerFieldIndex("call_site");
  fields.gfp_flags = schema.IntegerFieldIndex("gfp_flags");
  fields.order = schema.IntegerFieldIndex("order");
  fields.pfn = schema.IntegerFieldIndex("pfn");
  fields.page = schema.IntegerFieldIndex("page");
  if (fields.page && !schema.fields[*fields.page].is_pointer) fields.page.reset();
}

Value ArrayFieldValue(std::string_view bytes, bool is_signed) {
  constexpr size_t kElementBytes = 8;
  Value::List list;
  for (; bytes.size() >= kElementBytes; bytes.remove_prefix(kElementBytes)) {
    uint64_t bits = 0;
    for (size_t i = kElementBytes; i-- > 0;) {
      bits = bits << 8 | static_cast<unsigned char>(bytes[i]);
    }
    list.push_back(is_signed ? Value(static_cast<int64_t>(bits)) : Value(bits));
  }
  return list;
}

}  // namespace

void ForEachChosenEvent(Replay& replay, const EventChoice& choice, const EventVisitor& visit) {
  std::vector<bool> wanted;
  for (const Schema& schema : replay.capture().schemas().all()) {
    wanted.resize(std::max(wanted.size(), size_t{schema.id} + 1));
    wanted[schema.id] = EventNameMatches(choice.events, schema.name);
  }
  const auto pass = [&](const Batch& batch, const Event& event) {
    const Task& task = batch.tasks[event.task];
    if ((task.other && !choice.other_tasks) || !wanted.at(batch.shapes[event.shape].schema)) return;
    if (!replay.filter().AcceptsEvent(batch, event, replay.catalog())) return;
    if (!visit(batch, event)) throw EnoughEvents();
  };
  try {
    if (replay.filter().NarrowsOrigins()) {
      ChosenLifetimeEvents observer(pass);
      replay.Run({&observer}, {.every_event = true, .unchosen_events = true});
    } else {
      const auto pass_all = [&pass](const Batch& batch, const Batch* /*next*/) {
        for (const Event& event : batch.events) pass(batch, event);
      };
      replay.capture().ForEachBatch(pass_all, replay.filter().time);
    }
  } catch (const EnoughEvents&) {
    return;
  }
}

const Schema& EventExplainer::SchemaOf(const Batch& batch, const Event& event) const {
  return *replay_.capture().schemas().Find(batch.shapes[event.shape].schema);
}

const KmemFields& EventExplainer::FieldsOf(const Schema& schema) {
  const auto [at, added] = fields_.try_emplace(schema.id, schema);
  if (added && at->second.role == EventRole::kOther) FindFamiliarFields(schema, at->second);
  return at->second;
}

std::optional<PageIdentity> EventExplainer::PageOf(const Batch& batch, const Event& event) {
  const Schema& schema = SchemaOf(batch, event);
  const KmemFields& fields = FieldsOf(schema);
  if (!fields.pfn && !fields.page) return std::nullopt;
  return IdentifyPage(batch, event, schema, fields, replay_.capture().page_layout());
}

Site EventPlace::AsSite(const Catalog& catalog) const {
  Site site = catalog.site(id);
  if (user_address) site.address = user_address;
  return site;
}

std::span<const EventPlace> EventExplainer::StackOf(const Batch& batch, const Event& event) {
  Catalog& catalog = replay_.catalog();
  stack_.clear();
  for (const SiteId id : catalog.stack(catalog.StackOf(batch, event))) stack_.push_back({id});
  // A sample's chain starts at the instruction that was running, and a tracepoint's after a call.
  if (!stack_.empty() && !SchemaOf(batch, event).is_tracepoint) {
    if (const Site& first = catalog.site(stack_.front().id); !first.user && first.address) {
      stack_.front().id = catalog.KernelSite(*first.address, event.time_ns, Names::Use::kSample);
    }
  }
  const std::span<const uint64_t> user = catalog.SoundUserFrames(
      batch.tasks[event.task].pid, batch.Stack(event.user_stack), event.time_ns);
  const std::span<EventPlace> places = std::span(stack_).last(user.size());
  for (size_t i = 0; i < user.size(); ++i) places[i].user_address = user[i];
  return stack_;
}

EventPlace EventExplainer::SiteOf(const Batch& batch, const Event& event) {
  const Schema& schema = SchemaOf(batch, event);
  const KmemFields& fields = FieldsOf(schema);
  Catalog& catalog = replay_.catalog();
  if (fields.role == EventRole::kPageAlloc) {
    const auto stack = batch.Stack(batch.shapes[event.shape].kernel_stack);
    return {replay_.allocator_frames().FindCaller(stack, event.time_ns, catalog).site};
  }
  if (schema.is_tracepoint) {
    const uint64_t address = fields.call_site ? batch.Value(event, schema, *fields.call_site) : 0;
    const SiteId site = catalog.KernelSite(address, event.time_ns, Names::Use::kExact);
    const auto stack = batch.Stack(batch.shapes[event.shape].kernel_stack);
    if (fields.is_range && fields.role == EventRole::kVmalloc) {
      return {FindRangeCaller(stack, event.time_ns, catalog).value_or(site)};
    }
    if (fields.role != EventRole::kPercpuAlloc) return {site};
    return {FindPercpuCaller(site, stack, event.time_ns, catalog)};
  }
  const MemSample sample = ReadSample(batch, event, schema);
  if (sample.ip.value_or(0) == 0) return {};
  return {SampleSite(sample, catalog), sample.in_kernel ? std::nullopt : sample.ip};
}

EventDetails EventExplainer::Explain(const Batch& batch, const Event& event) {
  const Schema& schema = SchemaOf(batch, event);
  const KmemFields& fields = FieldsOf(schema);
  Catalog& catalog = replay_.catalog();
  return {.schema = schema,
          .fields = fields,
          .task = catalog.task(catalog.TaskAt(batch.tasks[event.task], event.time_ns)),
          .site = SiteOf(batch, event),
          .stack = StackOf(batch, event),
          .gfp = GfpText(batch, batch.shapes[event.shape], schema, fields),
          .page = PageOf(batch, event)};
}

Value FieldValue(const Batch& batch, const Event& event, const Schema& schema, uint32_t index) {
  const Field& field = schema.fields[index];
  const uint64_t bits = batch.Value(event, schema, index);
  if (field.is_integer()) {
    if (field.is_pointer || field.name == "call_site") {
      return IsStandInAddress(bits) ? Value() : Hex(bits);
    }
    return field.kind == FieldKind::kSigned ? Value(static_cast<int64_t>(bits)) : Value(bits);
  }
  const std::string& bytes = batch.strings[static_cast<size_t>(bits)];
  if (field.kind == FieldKind::kString) return bytes;
  if (field.kind == FieldKind::kBytes) return HexBytes(bytes);
  return ArrayFieldValue(bytes, field.kind == FieldKind::kSignedArray);
}

Notice MissingPageLayoutNotice() {
  return {"no_page_layout",
          "the capture has no page layout, so pfns and struct page addresses cannot be converted "
          "into each other; supply it with --page-layout or --page-layout-from"};
}

}  // namespace kmem
