#include "kmem/cli/report/event_formatter.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "kmem/analysis/query/columns.h"
#include "kmem/cli/render/csv_renderer.h"
#include "kmem/cli/render/escape.h"
#include "kmem/cli/render/json_writer.h"
#include "kmem/cli/render/text_renderer.h"
#include "kmem/cli/render/utf8.h"
#include "kmem/format/kernel_symbols.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

std::string& SlotOfPlace(std::vector<std::pair<EventPlace, std::string>>& slots,
                         const EventPlace& place) {
  if (IndexOf(place.id) >= slots.size()) slots.resize(size_t{IndexOf(place.id)} + 1);
  auto& [known, text] = slots[IndexOf(place.id)];
  if (std::exchange(known, place) != place) text.clear();
  return text;
}

// "     kmw-125     [000]     8.869145123: kmalloc:"
void AppendTracePrefix(std::string& out, const Event& event, const EventDetails& details) {
  constexpr size_t kCommWidth = 16;
  const Task& task = details.task.task;
  const std::string comm =
      EscapeForTerminal(task.other ? "<other>" : details.task.comm.value_or("<...>"));
  std::string_view name = details.schema.name;
  if (details.schema.is_tracepoint) name.remove_prefix(name.find(':') + 1);
  out.append(kCommWidth - std::min(kCommWidth, DisplayWidth(comm)), ' ');
  out += fmt::format("{}-{:<7} [{}] {:>15}: {}:", comm,
                     task.tid == kUnknownPid ? "?" : std::to_string(task.tid),
                     event.cpu == kUnknownCpu ? "???" : fmt::format("{:03}", event.cpu),
                     FormatSeconds(event.time_ns), EscapeForTerminal(name));
}

std::string TracePointer(uint64_t address, const Target& target) {
  return fmt::format("{:0{}x}", address, target.word_bits == 32U ? 8 : 16);
}

std::string TracePage(const PageIdentity& page, const Target& target) {
  if (!page.pfn && !page.page) return " page=NULL pfn=none";
  return fmt::format(" page={} pfn={}", page.page ? TracePointer(*page.page, target) : "unknown",
                     page.pfn ? Hex(*page.pfn) : "unknown");
}

void AppendFieldsObject(std::string& out, const Batch& batch, const Event& event,
                        const Schema& schema) {
  out += '{';
  for (uint32_t i = 0; i < schema.fields.size(); ++i) {
    if (i != 0) out += ',';
    AppendJsonString(out, schema.fields[i].name);
    out += ':';
    AppendJson(out, FieldValue(batch, event, schema, i));
  }
  out += '}';
}

}  // namespace

EventFormatter::EventFormatter(Replay& replay, const ScriptOptions& options)
    : replay_(replay), options_(options), lines_(replay.names()) {}

std::span<const EventPlace> EventFormatter::Frames(const EventDetails& details) const {
  return options_.stacks ? details.stack : std::span<const EventPlace>();
}

const std::string& EventFormatter::FrameText(const EventPlace& place) {
  std::string& text = SlotOfPlace(frame_texts_, place);
  if (!text.empty()) return text;
  const Site site = place.AsSite(replay_.catalog());
  text = SiteLabel(site).value_or("unknown");
  if (site.user && !site.location.object.empty()) {
    text += fmt::format(" ({})", site.location.object);
  }
  if (options_.lines) {
    if (const auto source = lines_.Text(site.location)) text += " at " + *source;
  }
  text = EscapeForTerminal(text);
  return text;
}

const std::string& EventFormatter::FrameJson(const EventPlace& place) {
  std::string& json = SlotOfPlace(frame_jsons_, place);
  if (!json.empty()) return json;
  const Site site = place.AsSite(replay_.catalog());
  Value::Object frame = FrameObject(site);
  if (options_.lines) frame.emplace_back("source", lines_.Json(site.location));
  AppendJson(json, std::move(frame));
  return json;
}

std::string EventFormatter::FieldText(const Batch& batch, const Event& event,
                                      const EventDetails& details, uint32_t index) {
  const Field& field = details.schema.fields[index];
  const Target& target = replay_.capture().facts().target;
  const uint64_t bits = batch.Value(event, details.schema, index);
  if (index == details.fields.gfp_flags && details.gfp) return *details.gfp;
  if (field.is_integer()) {
    if (field.names) return field.names->Format(bits);
    if (index == details.fields.migratetype) {
      return MigrateTypeName(target, static_cast<int64_t>(bits));
    }
    if (field.is_pointer && IsStandInAddress(bits)) {
      Catalog& catalog = replay_.catalog();
      return FrameText({catalog.KernelSite(bits, event.time_ns, Names::Use::kExact)});
    }
    if (field.is_pointer) return TracePointer(bits, target);
  }
  const Value value = FieldValue(batch, event, details.schema, index);
  if (!std::holds_alternative<Value::List>(value.data)) return CellText(value, Unit::kPlain);
  std::string list;
  AppendJson(list, value);
  return list;
}

void EventFormatter::AppendText(std::string& out, const Batch& batch, const Event& event,
                                const EventDetails& details) {
  const KmemFields& fields = details.fields;
  AppendTracePrefix(out, event, details);
  bool site_shown = false;
  for (uint32_t i = 0; i < details.schema.fields.size(); ++i) {
    if (details.page && i == (fields.pfn ? fields.pfn : fields.page)) {
      out += TracePage(*details.page, replay_.capture().facts().target);
    }
    if (i == fields.pfn || i == fields.page) continue;
    const std::string& name = details.schema.fields[i].name;
    const bool is_site = details.site.id != SiteId::kUnknown &&
                         (details.schema.is_tracepoint ? i == fields.call_site : name == "ip");
    out.append(" ").append(EscapeForTerminal(name)).append("=");
    out +=
        is_site ? FrameText(details.site) : EscapeForTerminal(FieldText(batch, event, details, i));
    site_shown = site_shown || is_site;
  }
  if (details.site.id != SiteId::kUnknown && !site_shown)
    out.append(" caller=").append(FrameText(details.site));
  out += '\n';
  for (const EventPlace& frame : Frames(details)) {
    out.append(" => ").append(FrameText(frame)) += '\n';
  }
}

void EventFormatter::AppendJsonLine(std::string& out, const Batch& batch, const Event& event,
                                    const EventDetails& details) {
  const auto member = [&out](std::string_view lead, const Value& value) {
    out += lead;
    AppendJson(out, value);
  };
  const Site site = details.site.AsSite(replay_.catalog());
  const PageIdentity page = details.page.value_or(PageIdentity());
  member(R"({"time_ns":)", event.time_ns);
  member(R"(,"cpu":)", CpuCell(event.cpu));
  member(R"(,"pid":)", PidCell(details.task.task.pid));
  member(R"(,"tid":)", PidCell(details.task.task.tid));
  member(R"(,"comm":)", details.task.comm);
  if (options_.choice.other_tasks) member(R"(,"other_task":)", details.task.task.other);
  member(R"(,"event":)", details.schema.name);
  out += R"(,"fields":)";
  AppendFieldsObject(out, batch, event, details.schema);
  member(R"(,"callsite":)", site.Text());
  member(R"(,"module":)", site.Module());
  if (options_.lines) {
    member(R"(,"source":)",
           details.site.id != SiteId::kUnknown ? lines_.Json(site.location) : Value());
  }
  member(R"(,"gfp":)", details.gfp);
  member(R"(,"pfn":)", page.pfn);
  member(R"(,"page":)", HexCell(page.page));
  out += R"(,"stack":[)";
  std::string_view separator;
  for (const EventPlace& frame : Frames(details)) {
    out.append(separator).append(FrameJson(frame));
    separator = ",";
  }
  out += "]}\n";
}

void EventFormatter::AppendCsvHeader(std::string& out) const {
  out +=
      "time_ns,cpu,pid,tid,comm,event,callsite,module,gfp,pfn,page,ptr,bytes_req,bytes_alloc,"
      "order,fields,stack";
  if (options_.choice.other_tasks) out += ",other_task";
  if (options_.lines) out += ",source";
  out += '\n';
}

void EventFormatter::AppendCsv(std::string& out, const Batch& batch, const Event& event,
                               const EventDetails& details) {
  const auto field = [&](std::optional<uint32_t> index) {
    return index ? FieldValue(batch, event, details.schema, *index) : Value();
  };
  const Site site = details.site.AsSite(replay_.catalog());
  const PageIdentity page = details.page.value_or(PageIdentity());
  std::string fields;
  AppendFieldsObject(fields, batch, event, details.schema);
  std::string stack;
  for (const EventPlace& frame : Frames(details)) {
    stack.append(stack.empty() ? "" : ";").append(FrameText(frame));
  }
  std::vector<Value> cells = {event.time_ns,
                              CpuCell(event.cpu),
                              PidCell(details.task.task.pid),
                              PidCell(details.task.task.tid),
                              details.task.comm,
                              details.schema.name,
                              site.Text(),
                              site.Module(),
                              details.gfp,
                              page.pfn,
                              HexCell(page.page),
                              field(details.fields.ptr),
                              field(details.fields.bytes_req),
                              field(details.fields.bytes_alloc),
                              field(details.fields.order),
                              std::move(fields),
                              std::move(stack)};
  if (options_.choice.other_tasks) cells.emplace_back(details.task.task.other);
  if (options_.lines)
    cells.push_back(details.site.id != SiteId::kUnknown ? lines_.Text(site.location) : Value());
  AppendCsvRow(out, cells);
}

}  // namespace kmem
