#include "support/capture_builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/io/input_file.h"
#include "kmem/writer/capture_writer.h"
#include "kmem/writer/collector.h"

namespace kmem {
namespace {

constexpr uint64_t kFunctionBytes = 0x1000;
constexpr uint64_t kModuleBytes = 0x100000;

uint64_t BaseOfModule(size_t index) {
  return index == 0 ? 0xffffffff81000000 : 0xffffffffc0000000 + index * kModuleBytes;
}

size_t PlaceIn(std::vector<std::string>& list, const std::string& item) {
  const auto place = static_cast<size_t>(std::find(list.begin(), list.end(), item) - list.begin());
  if (place == list.size()) list.push_back(item);
  return place;
}

Field PointerField(const char* name) { return {.name = name, .is_pointer = true}; }
Field IntField(const char* name) { return {.name = name, .kind = FieldKind::kSigned, .size = 4}; }

Field GfpField() {
  const ValueNames names{.zero = "none",
                         .entries = {{CaptureBuilder::kGfpKernel, "GFP_KERNEL"},
                                     {0x820, "GFP_ATOMIC"},
                                     {0x40, "__GFP_IO"},
                                     {CaptureBuilder::kGfpZero, "__GFP_ZERO"}}};
  return {.name = "gfp_flags", .names = names};
}

uint64_t SignedValue(int32_t value) { return static_cast<uint64_t>(int64_t{value}); }

struct CellPrinter {
  std::string operator()(std::monostate /*null*/) const { return "null"; }
  std::string operator()(const Value::List& list) const {
    std::string text;
    for (const Value& item : list) text += (text.empty() ? "" : ",") + std::visit(*this, item.data);
    return "[" + text + "]";
  }
  std::string operator()(const Value::Object& object) const {
    std::string text;
    for (const auto& [key, item] : object) {
      text += (text.empty() ? "" : ",") + key + ":" + std::visit(*this, item.data);
    }
    return "{" + text + "}";
  }
  std::string operator()(const auto& plain) const { return fmt::format("{}", plain); }
};

}  // namespace

CaptureBuilder::CaptureBuilder() {
  facts.target = {.hostname = "board",
                  .release = "6.1.0",
                  .arch = "x86_64",
                  .byte_order = ByteOrder::kLittle,
                  .word_bits = 64,
                  .page_size = 4096,
                  .pageblock_order = 9,
                  .cpus = {0, 1},
                  .migrate_types = {"UNMOVABLE", "MOVABLE", "RECLAIMABLE", "HIGHATOMIC"}};
  facts.recording.scope.system_wide = true;
  const Field site = PointerField("call_site");
  const Field ptr = PointerField("ptr");
  const Field pfn{"pfn"};
  for (const char* name : {"kmem:kmalloc", "kmem:kmem_cache_alloc"}) {
    Define({.name = name,
            .fields = {site, ptr, {"bytes_req"}, {"bytes_alloc"}, GfpField(), IntField("node")}});
  }
  Define({.name = "kmem:kfree", .fields = {site, ptr}});
  Define({.name = "kmem:kmem_cache_free", .fields = {site, ptr, {"name", FieldKind::kString}}});
  Define({.name = "kmem:mm_page_alloc",
          .fields = {pfn, IntField("order"), GfpField(), IntField("migratetype")}});
  Define({.name = "kmem:mm_page_free", .fields = {pfn, IntField("order")}});
  Define({.name = "kmem:mm_page_free_batched", .fields = {pfn}});
  Define({.name = "kmem:mm_page_alloc_extfrag",
          .fields = {pfn, IntField("alloc_order"), IntField("fallback_order"),
                     IntField("alloc_migratetype"), IntField("fallback_migratetype"),
                     IntField("change_ownership")}});
  Address("_stext");
  As(1, "init");
}

CaptureBuilder& CaptureBuilder::At(uint64_t time_ns) {
  next_.time_ns = time_ns;
  return *this;
}

CaptureBuilder& CaptureBuilder::OnCpu(uint32_t cpu) {
  next_.cpu = cpu;
  return *this;
}

CaptureBuilder& CaptureBuilder::As(int32_t pid, const std::string& comm) {
  next_.task = {pid, pid};
  return Record({events_.empty() ? 0 : events_.back().time_ns + 1, TaskName{pid, pid, comm}});
}

CaptureBuilder& CaptureBuilder::AsOtherTask() {
  next_.task = {.other = true};
  facts.recording.scope.system_wide = false;
  facts.recording.scope.other_tasks = true;
  return *this;
}

CaptureBuilder& CaptureBuilder::WithGfp(uint64_t gfp) {
  gfp_ = gfp;
  return *this;
}

CaptureBuilder& CaptureBuilder::ForNode(int32_t node) {
  node_ = node;
  return *this;
}

CaptureBuilder& CaptureBuilder::WithStack(const std::vector<std::string>& kernel_frames) {
  for (const std::string& frame : kernel_frames) {
    // A return address at a function's very start would belong to the function before it.
    constexpr uint64_t kCallBytes = 5;
    const uint64_t address = Address(frame);
    next_.kernel_stack.push_back(address % kFunctionBytes == 0 ? address + kCallBytes : address);
  }
  return *this;
}

CaptureBuilder& CaptureBuilder::WithUserStack(std::vector<uint64_t> frames) {
  next_.user_stack = std::move(frames);
  return *this;
}

CaptureBuilder& CaptureBuilder::Kmalloc(const std::string& site, uint64_t ptr, uint64_t requested,
                                        uint64_t allocated) {
  return Emit("kmem:kmalloc", {Address(site), ptr, requested, allocated, gfp_, SignedValue(node_)});
}

CaptureBuilder& CaptureBuilder::CacheAlloc(const std::string& site, uint64_t ptr,
                                           uint64_t requested, uint64_t allocated) {
  return Emit("kmem:kmem_cache_alloc",
              {Address(site), ptr, requested, allocated, gfp_, SignedValue(node_)});
}

CaptureBuilder& CaptureBuilder::Kfree(uint64_t ptr, const std::string& site) {
  return Emit("kmem:kfree", {Address(site), ptr});
}

CaptureBuilder& CaptureBuilder::CacheFree(uint64_t ptr, const std::string& cache,
                                          const std::string& site) {
  return Emit("kmem:kmem_cache_free", {Address(site), ptr, 0}, {cache});
}

CaptureBuilder& CaptureBuilder::PageAlloc(const std::string& caller, uint64_t pfn, uint32_t order,
                                          int32_t migratetype) {
  if (next_.kernel_stack.empty() && !caller.empty()) WithStack({"__alloc_pages", caller});
  return Emit("kmem:mm_page_alloc", {pfn, order, gfp_, SignedValue(migratetype)});
}

CaptureBuilder& CaptureBuilder::PageFree(uint64_t pfn, uint32_t order) {
  return Emit("kmem:mm_page_free", {pfn, order});
}

CaptureBuilder& CaptureBuilder::PageFreeBatched(uint64_t pfn) {
  return Emit("kmem:mm_page_free_batched", {pfn});
}

CaptureBuilder& CaptureBuilder::Fallback(uint64_t pfn, int32_t order, int32_t fallback_order,
                                         int32_t migratetype, int32_t fallback_migratetype,
                                         bool change_ownership) {
  return Emit("kmem:mm_page_alloc_extfrag",
              {pfn, SignedValue(order), SignedValue(fallback_order), SignedValue(migratetype),
               SignedValue(fallback_migratetype), change_ownership ? 1U : 0U});
}

CaptureBuilder& CaptureBuilder::Lose(uint64_t count) {
  return Record({next_.time_ns, Loss{next_.cpu, count}});
}

CaptureBuilder& CaptureBuilder::Record(HistoryRecord record) {
  records_.push_back(std::move(record));
  return *this;
}

CaptureBuilder& CaptureBuilder::Define(Schema schema) {
  const auto same = std::find_if(schemas_.begin(), schemas_.end(),
                                 [&](const Schema& known) { return known.name == schema.name; });
  schema.id = static_cast<SchemaId>(same - schemas_.begin());
  schema.address_field = ChooseAddressField(schema.fields);
  (same == schemas_.end() ? schemas_.emplace_back() : *same) = std::move(schema);
  return *this;
}

CaptureBuilder& CaptureBuilder::Emit(const std::string& name, std::vector<uint64_t> values,
                                     std::vector<std::string> strings) {
  const auto schema = std::find_if(schemas_.begin(), schemas_.end(),
                                   [&](const Schema& known) { return known.name == name; });
  if (schema == schemas_.end()) throw std::logic_error("no schema " + name);
  next_.schema = schema->id;
  next_.values = std::move(values);
  next_.strings = std::move(strings);
  events_.push_back(next_);
  next_.kernel_stack.clear();
  next_.user_stack.clear();
  next_.time_ns += 1000;
  return *this;
}

uint64_t CaptureBuilder::Address(const std::string& code) {
  std::string_view rest = code;
  const std::vector<std::string_view> parts = Split(TakeWord(rest), '+');
  const std::string_view bracketed = TakeWord(rest);
  const std::string module(bracketed.empty() ? "" : bracketed.substr(1, bracketed.size() - 2));
  return BaseOfModule(PlaceIn(modules_, module)) +
         kFunctionBytes * PlaceIn(functions_[module], std::string(parts.front())) +
         (parts.size() > 1 ? ParseHex(parts[1]).value() : 0);
}

void CaptureBuilder::SendTo(Sink& sink) const {
  sink.SetFacts(facts);
  sink.AddSchemas(schemas_);
  if (page_layout) sink.SetPageLayout(*page_layout);
  for (const Snapshot& snapshot : snapshots) sink.AddSnapshot(snapshot);

  Collector collector(sink, batch_events);
  std::string kallsyms;
  for (size_t m = 0; m < modules_.size(); ++m) {
    const std::vector<std::string>& names = functions_.at(modules_[m]);
    for (size_t f = 0; f < names.size(); ++f) {
      AppendSymbolLine(kallsyms,
                       {BaseOfModule(m) + f * kFunctionBytes, 'T', names[f], modules_[m]});
    }
    const uint64_t size = names.size() * kFunctionBytes;
    if (m == 0) AppendSymbolLine(kallsyms, {BaseOfModule(m) + size, 'T', "_etext"});
    if (m != 0) collector.Add({0, ModuleLoad{modules_[m], BaseOfModule(m), size}});
  }
  sink.AddSymbols({0, KernelSymbols::Parse(kallsyms)});

  for (const HistoryRecord& record : records_) collector.Add(record);
  for (const MadeEvent& event : events_) {
    const std::vector<std::string_view> strings(event.strings.begin(), event.strings.end());
    collector.Add(schemas_[event.schema], {event.time_ns, event.cpu, event.task, event.values,
                                           strings, event.kernel_stack, event.user_stack});
  }
  collector.Flush();
}

std::string CaptureBuilder::Bytes() const {
  UniqueFd fd = MakeTemporaryFile();
  CaptureWriter writer(fd.get(), "test.kmem", CaptureWriter::Effort::kRecording);
  SendTo(writer);
  writer.Finish();
  return InputFile(std::move(fd), "test.kmem").Read(0, UINT64_MAX);
}

Capture CaptureBuilder::Build() const { return OpenCaptureBytes(Bytes()); }

Capture OpenCaptureBytes(std::string_view bytes) {
  std::vector<Input> inputs;
  inputs.push_back({InputFile::FromBytes(bytes, "test.kmem")});
  return Capture(std::move(inputs));
}

Report Held(Report report) {
  for (Table& table : report.tables) table.HoldRows();
  return report;
}

Filter FilterOf(const std::vector<std::pair<std::string, std::string>>& options) {
  Filter filter;
  for (const auto& [name, values] : options) AddCondition(filter, *FindDimension(name), values);
  return filter;
}

const Table& TableAt(const Report& report, std::string_view path) {
  for (const Table& table : report.tables) {
    if (table.path == path) return table;
  }
  throw std::logic_error(fmt::format("no table {}", path));
}

std::string CellText(const Table& table, size_t row, std::string_view key) {
  for (size_t i = 0; i < table.columns.size(); ++i) {
    if (table.columns[i].key == key) {
      return std::visit(CellPrinter(), table.rows.at(row).at(i).data);
    }
  }
  throw std::logic_error(fmt::format("no column {} in {}", key, table.path));
}

std::vector<std::string> RowsText(const Table& table, const std::vector<std::string>& keys) {
  std::vector<std::string> rows(table.rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const std::string& key : keys) {
      rows[row] += (&key == keys.data() ? "" : " ") + CellText(table, row, key);
    }
  }
  return rows;
}

std::vector<std::string> RowsAt(const Report& report, std::string_view path,
                                const std::vector<std::string>& keys) {
  return RowsText(TableAt(report, path), keys);
}

std::vector<std::string> NoticeKinds(const std::vector<Notice>& notices) {
  std::vector<std::string> kinds;
  kinds.reserve(notices.size());
  for (const Notice& notice : notices) kinds.push_back(notice.kind);
  return kinds;
}

}  // namespace kmem
