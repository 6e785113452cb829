#include "kmem/cli/common/stack_events.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

#include "kmem/analysis/census/stack_line.h"
#include "kmem/analysis/lifetimes/page_table.h"
#include "kmem/format/limits.h"
#include "kmem/writer/collector.h"
#include "kmem/writer/import/stand_in_symbols.h"

namespace kmem {
namespace {

// Each allocation takes an event and a row of the engine. Past this, they go in larger pieces.
constexpr uint64_t kMostStackEvents = uint64_t{1} << 21;

Schema StackEventSchema(SchemaId id, const char* name, std::initializer_list<const char*> fields) {
  Schema schema{.id = id, .name = name};
  for (const std::string_view field : fields) {
    schema.fields.push_back(
        {.name = std::string(field), .is_pointer = field == "ptr" || field == "call_site"});
  }
  schema.address_field = ChooseAddressField(schema.fields);
  return schema;
}

class StackEventSender {
 public:
  StackEventSender(const Account& account, Sink& sink) : sink_(sink), collector_(sink) {
    for (const SlabCache& cache : account.caches)
      object_bytes_[cache.name] = cache.object_bytes.value_or(0);
  }

  void Send(const std::vector<const StackRecord*>& records, std::vector<Notice>& notices) {
    uint64_t objects = 0;
    for (const StackRecord* record : records)
      objects = CappedSum(objects, record->objects.value_or(0));
    one_by_one_ = objects <= kMostStackEvents;
    for (const StackRecord* record : records) {
      ReadStack(*record);
      record->pages ? SendPages(*record) : SendObjects(*record);
    }
    collector_.Flush();
    if (!symbols_.empty()) sink_.AddSymbols(symbols_.TakeListing());

    notices.push_back(
        {"stacks_of_one_moment",
         "the input lists what was allocated at one moment, so it has no frees, times "
         "or tasks, and the addresses here are made up"});
    if (counts_unknown_) {
      notices.push_back({"unknown_counts",
                         "bytes are right, but the numbers of allocations are not: "
                         "show_stacks has none, and past two million they are "
                         "merged; `kmem-report account` has those that are known"});
    }
    if (sizes_unknown_) {
      notices.push_back({"unknown_sizes",
                         "SLUB's list has no sizes, so its bytes are unknown and show as 0; use "
                         "--weight hits, or add slabinfo and keep the list in its cache's folder"});
    }
  }

 private:
  uint64_t AddressOf(const StackLine& frame) {
    const std::string module = frame.module.empty() ? "" : fmt::format(" [{}]", frame.module);
    return symbols_.AddressOf(std::string(frame.place) + module).value_or(0);
  }

  // An event's stack starts in the allocator, and its call site is what called that.
  void ReadStack(const StackRecord& record) {
    stack_.clear();
    site_ = 0;
    for (const StackLine& frame :
         ParseStackLines(record.frames.empty() ? record.site : record.frames)) {
      const auto [known, is_new] = roles_.try_emplace(frame.function);
      if (is_new) known->second = RoleOfFunction(frame.function);
      const FunctionRole role = known->second;
      const uint64_t address = AddressOf(frame);
      if (address == 0 || (role == FunctionRole::kTracer && site_ == 0) ||
          stack_.size() == limits::kStackDepth)
        continue;
      const bool outside = IsCaller(role);
      if (record.pages && outside && stack_.empty()) stack_.push_back(AddressOf({"__alloc_pages"}));
      if (outside && site_ == 0) site_ = address;
      stack_.push_back(address);
    }
  }

  void Add(const Schema& schema, std::initializer_list<uint64_t> values) {
    if (++events_ > 2 * kMostStackEvents) {
      throw Error(
          "its stacks hold more than this view can take; `kmem-report account` shows their owners");
    }
    if (!std::exchange(declared_.at(schema.id), true)) sink_.AddSchemas({&schema, 1});
    collector_.Add(schema, {.values = values, .kernel_stack = stack_});
  }

  // Blocks as large as leave a page for each of the others, which keeps both the count and the sum.
  void SendPages(const StackRecord& record) {
    uint64_t pages = record.pages.value_or(0);
    uint64_t blocks = one_by_one_ ? std::min(record.objects.value_or(0), pages) : 0;
    counts_unknown_ = counts_unknown_ || (blocks == 0 && pages != 0);
    const bool alike = blocks != 0 && pages % blocks == 0 && std::has_single_bit(pages / blocks);
    while (pages != 0) {
      const uint64_t most = alike && blocks != 0 ? pages / blocks : pages - Excess(blocks, 1);
      const uint64_t order = std::min<uint64_t>(std::bit_width(most) - 1, PageTable::kLargestOrder);
      Add(page_, {next_pfn_, order});
      next_pfn_ += uint64_t{1} << order;
      pages -= uint64_t{1} << order;
      blocks = Excess(blocks, 1);
    }
  }

  void SendObjects(const StackRecord& record) {
    uint64_t bytes = record.bytes.value_or(object_bytes_[record.cache]);
    sizes_unknown_ = sizes_unknown_ || (!record.bytes && bytes == 0);
    uint64_t objects = record.objects.value_or(1);
    if (!one_by_one_ && objects > 1 && bytes != 0) {
      bytes = CappedProduct(bytes, std::exchange(objects, 1));
      counts_unknown_ = true;
    }
    constexpr uint64_t kStep = 0x1000;
    for (; objects != 0; --objects) Add(slab_, {site_, next_address_ += kStep, bytes, bytes});
  }

  Sink& sink_;
  Collector collector_;
  StandInSymbols symbols_;
  Schema slab_ =
      StackEventSchema(0, "kmem:kmalloc", {"call_site", "ptr", "bytes_req", "bytes_alloc"});
  Schema page_ = StackEventSchema(1, "kmem:mm_page_alloc", {"pfn", "order"});
  std::array<bool, 2> declared_{};
  std::map<std::string_view, uint64_t> object_bytes_;
  std::map<std::string_view, FunctionRole> roles_;
  std::vector<uint64_t> stack_;
  uint64_t site_ = 0;
  uint64_t events_ = 0;
  uint64_t next_pfn_ = 1;
  uint64_t next_address_ = 0;
  bool one_by_one_ = true;
  bool counts_unknown_ = false;
  bool sizes_unknown_ = false;
};

}  // namespace

bool HasStacksFrom(const Account& account, OwnerSource source) {
  return std::any_of(account.census.stacks.begin(), account.census.stacks.end(),
                     [source](const StackRecord& record) { return record.source == source; });
}

void SendStacksAsEvents(const Account& account, bool only_kmemleak, Facts facts, Sink& sink) {
  // kmemleak's objects are among SLUB's.
  const bool has_leaks = HasStacksFrom(account, OwnerSource::kKmemleak);
  std::vector<const StackRecord*> records;
  for (const StackRecord& record : account.census.stacks) {
    if (record.source == OwnerSource::kKmemleak ||
        (!only_kmemleak && (record.source == OwnerSource::kPageOwner || !has_leaks))) {
      records.push_back(&record);
    }
  }
  facts.target.page_size = account.page_size;
  facts.recording = {.source = only_kmemleak ? "kmemleak" : "stacks",
                     .notices = facts.recording.notices};
  for (const Notice& notice : account.notices) {
    if (notice.kind == "assumed_page_size" || notice.kind == "several_moments" ||
        notice.kind == "skipped_lines") {
      facts.recording.notices.push_back(notice);
    }
  }
  sink.SetFacts(facts);
  StackEventSender(account, sink).Send(records, facts.recording.notices);
  sink.SetFacts(facts);
}

}  // namespace kmem
