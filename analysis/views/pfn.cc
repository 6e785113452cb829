#include "kmem/analysis/views/pfn.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/views/script.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

struct AskedPage {
  PageName given_as = PageName::kPfn;
  std::optional<uint64_t> pfn;
  std::optional<uint64_t> page;
  std::optional<uint64_t> physical;  // Of its first byte.
};

bool LiesAmongDescriptors(const PageLayout& layout, uint64_t address) {
  return std::any_of(layout.ranges.begin(), layout.ranges.end(), [&](const PageRange& range) {
    return address >= range.address && layout.struct_page_size != 0 &&
           (address - range.address) / layout.struct_page_size < range.count;
  });
}

PageName LikeliestPageName(uint64_t value, const Capture& capture) {
  // No architecture has more than 40 bits of physical address with 32-bit words, or 56 with 64.
  const int pfn_bits = capture.facts().target.word_bits == 32U ? 28 : 44;
  const std::optional<PageLayout>& layout = capture.page_layout();
  const bool pointer = value >> pfn_bits != 0 || (layout && LiesAmongDescriptors(*layout, value));
  return pointer ? PageName::kStructPage : PageName::kPfn;
}

AskedPage ConvertPage(const PfnOptions& options, const Capture& capture) {
  const std::optional<PageLayout>& layout = capture.page_layout();
  const uint64_t page_size = capture.facts().target.page_size.value_or(0);
  AskedPage asked{.given_as = options.given_as.value_or(LikeliestPageName(options.value, capture))};
  if (asked.given_as == PageName::kStructPage) {
    asked.page = options.value;
    if (layout) asked.pfn = layout->PageToPfn(options.value);
  } else if (asked.given_as == PageName::kPfn) {
    asked.pfn = options.value;
  } else if (page_size != 0) {
    asked.pfn = options.value / page_size;
  }
  if (!asked.pfn) return asked;
  if (layout && !asked.page) asked.page = layout->PfnToPage(*asked.pfn);
  if (page_size != 0 && *asked.pfn <= UINT64_MAX / page_size) {
    asked.physical = *asked.pfn * page_size;
  }
  return asked;
}

std::vector<Notice> ConversionNotices(const AskedPage& asked, const Capture& capture) {
  std::vector<Notice> notices;
  const std::optional<PageLayout>& layout = capture.page_layout();
  if (!capture.facts().target.page_size) {
    notices.push_back({"no_page_size",
                       "the capture does not know its page size, so physical addresses cannot be "
                       "converted; supply it with --page-size"});
  }
  if (!layout) {
    notices.push_back(MissingPageLayoutNotice());
  } else if (asked.page && !asked.pfn) {
    notices.push_back(
        {"not_a_page",
         fmt::format("{} {}; if it is a physical address or a pfn, add --phys or --pfn",
                     Hex(*asked.page),
                     LiesAmongDescriptors(*layout, *asked.page)
                         ? "points into a struct page, and not at its start"
                         : "lies outside the struct pages that the capture knows")});
  } else if (asked.pfn && !asked.page) {
    notices.push_back({"not_a_page", fmt::format("pfn {} lies outside the capture's page layout",
                                                 Hex(*asked.pfn))});
  }
  return notices;
}

Table ConversionRecord(const AskedPage& asked) {
  constexpr std::array kKeys = {"pfn", "page", "phys_addr"};
  constexpr std::array kWords = {"a pfn", "a struct page address", "a physical address"};
  const auto given_as = static_cast<size_t>(asked.given_as);
  Table table{.path = ".", .title = fmt::format("Read as {}", kWords.at(given_as))};
  table.AddField({"given_as", ""}, kKeys.at(given_as));
  table.AddField({"pfn", ""}, asked.pfn);
  table.AddField({"", "PFN"},
                 asked.pfn ? Value(fmt::format("{} ({})", Hex(*asked.pfn), *asked.pfn)) : Value());
  table.AddField({"page", "struct page"}, HexCell(asked.page));
  table.AddField({"phys_addr", "Physical address"}, HexCell(asked.physical));
  return table;
}

std::optional<uint64_t> OrderOfBlock(const Batch& batch, const Event& event, const Schema& schema,
                                     const KmemFields& fields) {
  if (fields.role == EventRole::kPageFreeBatched) return 0;
  // A fallback takes a free block of this order from another migrate type.
  const std::optional<uint32_t> index = fields.role == EventRole::kPageFallback
                                            ? schema.IntegerFieldIndex("fallback_order")
                                            : fields.order;
  if (!index) return std::nullopt;
  return batch.Value(event, schema, *index);
}

bool BlockHolds(const PageIdentity& block, uint64_t order, const AskedPage& asked) {
  if (!block.pfn || !asked.pfn) return block.page && block.page == asked.page;
  constexpr uint64_t kPfnBits = 64;
  return *asked.pfn >= *block.pfn &&
         (*asked.pfn - *block.pfn) >> (order < kPfnBits ? order : 0) == 0;
}

bool MovesTo(const AskedPage& asked, const Batch& batch, const Event& event, const Schema& schema) {
  const std::optional<uint32_t> field = schema.IntegerFieldIndex("new_page");
  return field && batch.Value(event, schema, *field) == asked.page;
}

std::vector<Value> PageHistoryRow(const Batch& batch, const Event& event,
                                  const EventDetails& details, Replay& replay) {
  const Task& task = details.task.task;
  const Site site = details.site.AsSite(replay.catalog());
  Value::List stack;
  for (const EventPlace& frame : details.stack) {
    stack.emplace_back(FrameObject(frame.AsSite(replay.catalog())));
  }
  const bool allocation = details.fields.role == EventRole::kPageAlloc;
  const PageIdentity page = details.page.value_or(PageIdentity());
  std::optional<int32_t> migratetype;
  if (const std::optional<uint32_t> index = details.fields.migratetype) {
    migratetype = static_cast<int32_t>(batch.Value(event, details.schema, *index));
  }
  std::string_view verb = details.schema.name;
  verb.remove_prefix(verb.find(':') + 1);
  if (verb.starts_with("mm_page_")) verb.remove_prefix(std::string_view("mm_page_").size());
  const std::string who = details.task.comm.value_or("<...>") + "-" + std::to_string(task.tid);

  return {event.time_ns,
          CpuCell(event.cpu),
          PidCell(task.pid),
          PidCell(task.tid),
          details.task.comm,
          task.other ? "(other)" : who,
          task.other,
          details.schema.name,
          verb,
          page.pfn,
          HexCell(page.page),
          HexCell(page.pfn ? page.pfn : page.page),
          OrderOfBlock(batch, event, details.schema, details.fields),
          MigrateTypeCell(replay.capture().facts().target, migratetype),
          details.gfp,
          site.Text(),
          site.Module(),
          allocation ? Value(SiteLabel(site)) : "",
          std::move(stack)};
}

Table PageHistory(Replay& replay, const AskedPage& asked) {
  Table table{.path = "history",
              .title = "History",
              .columns = {{"time_ns", "Time", Unit::kTime},
                          {"cpu", "CPU"},
                          {"pid", ""},
                          {"tid", ""},
                          {"comm", ""},
                          {"", "Task"},
                          {"other_task", ""},
                          {"event", ""},
                          {"", "Event"},
                          {"pfn", ""},
                          {"page", ""},
                          {"", "Block"},
                          {"order", "Order"},
                          {"migratetype", ""},
                          {"gfp", ""},
                          {"callsite", ""},
                          {"module", ""},
                          {"", "Caller"},
                          {"stack", ""}}};
  EventExplainer explainer(replay);
  ForEachChosenEvent(replay, {.other_tasks = true}, [&](const Batch& batch, const Event& event) {
    const std::optional<PageIdentity> block = explainer.PageOf(batch, event);
    if (!block) return true;
    const Schema& schema = explainer.SchemaOf(batch, event);
    const uint64_t order =
        OrderOfBlock(batch, event, schema, explainer.FieldsOf(schema)).value_or(0);
    if (BlockHolds(*block, order, asked) || MovesTo(asked, batch, event, schema)) {
      table.rows.push_back(PageHistoryRow(batch, event, explainer.Explain(batch, event), replay));
    }
    return true;
  });
  return table;
}

}  // namespace

Report MakePfnReport(Replay& replay, const PfnOptions& options) {
  const AskedPage asked = ConvertPage(options, replay.capture());
  Table history = PageHistory(replay, asked);
  if (history.rows.empty() && !options.given_as && asked.given_as == PageName::kPfn) {
    history.note = "If the value is a physical address, add --phys.";
  }
  return {.tables = {ConversionRecord(asked), std::move(history)},
          .notices = ConversionNotices(asked, replay.capture())};
}

}  // namespace kmem
