#include "kmem/analysis/views/pagemap.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "kmem/analysis/census/proc_files.h"
#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/rollup.h"
#include "kmem/analysis/views/page_pressure.h"
#include "kmem/analysis/views/trust.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr uint64_t kBlocksPerMapLine = 64;
constexpr size_t kMapLinesShown = 32;
// Far above real use: 8 TiB of outstanding pages in blocks of 2 MiB.
constexpr size_t kMostPageblockEntries = size_t{1} << 22;

struct PageblockOrder {
  uint32_t order = 0;
  bool assumed = false;
};

PageblockOrder ChoosePageblockOrder(const Target& target, const PagemapOptions& options) {
  const std::optional<uint32_t> known =
      options.pageblock_order ? options.pageblock_order : target.pageblock_order;
  if (known && *known <= kLargestPageblockOrder) return {*known, false};
  constexpr uint64_t kCommonBlockBytes = 2 << 20;
  const uint64_t pages =
      kCommonBlockBytes / std::max<uint64_t>(target.page_size.value_or(4096), 512);
  return {static_cast<uint32_t>(std::bit_width(pages | 1) - 1), true};
}

// The member of Pageblock that counts such pages.
uint64_t Pageblock::*PageblockCounter(const Target& target, const Origin& origin) {
  const std::string type = origin.migratetype ? MigrateTypeName(target, *origin.migratetype) : "";
  if (type == "UNMOVABLE") return &Pageblock::unmovable;
  if (type == "RECLAIMABLE") return &Pageblock::reclaimable;
  return type == "MOVABLE" ? &Pageblock::movable : &Pageblock::other;
}

bool CountsImmovablePages(uint64_t Pageblock::*counter) {
  return counter == &Pageblock::unmovable || counter == &Pageblock::reclaimable;
}

char PageblockLetter(const Pageblock& block) {
  if (block.pinned) return '!';
  if (block.unmovable + block.reclaimable != 0) return 'U';
  return block.other != 0 ? '?' : 'm';
}

class PagemapObserver : public PagemapAnalysis {
 public:
  PagemapObserver(Replay& replay, const PagemapOptions& options)
      : replay_(replay),
        catalog_(replay.catalog()),
        options_(options),
        block_(ChoosePageblockOrder(target(), options)),
        first_ns_(replay.carried_since_ns() ? replay.time_span()->first_ns : 0),
        pressure_(replay, block_.order) {}

  LifetimeOptions needs() const override {
    return {.kinds = Kind::kPage, .every_event = replay_.Recorded(EventRole::kPageFallback)};
  }

  void OnEvent(const Batch& batch, const Event& event) override { pressure_.OnEvent(batch, event); }
  void OnFailure(const Allocation& attempt, const Origin& origin) override {
    pressure_.OnFailure(attempt, origin);
  }

  void OnFree(const Allocation& allocation, const Origin& origin, const Free& free,
              Portion portion) override {
    const AllocationKey key{allocation.address, allocation.time_ns};
    if (portion.last) moved_.erase(key);
    if (origin.order <= block_.order || origin.by_pointer) return;
    if (portion.last) {
      freed_pieces_.erase(key);
      return;
    }
    // Blocks of pages are aligned to their size, so a free that leaves some lies inside.
    freed_pieces_[key].push_back({std::max(free.address, allocation.address), free.order});
  }

  void OnMove(const Allocation& allocation, uint64_t new_pfn) override {
    moved_[{allocation.address, allocation.time_ns}] = new_pfn;
  }

  void OnOutstanding(const Allocation& born, const Origin& origin, Portion portion) override {
    if (origin.kind != Kind::kPage || origin.by_pointer) return;
    // A block with one page in a sample may be full.
    if (replay_.capture().facts().recording.sampling || born.time_ns < first_ns_) return;
    Allocation allocation = born;
    if (const auto moved = moved_.find({born.address, born.time_ns}); moved != moved_.end()) {
      allocation.address = moved->second;
    }
    if (origin.order <= block_.order) {
      AddPages(allocation.address >> block_.order, origin.id, portion.pages);
    } else {
      Spread(allocation, origin, portion.pages);
    }
  }

  PageblockMap Map(const LifetimeTotals& totals) const override {
    PageblockMap map{.pageblock_order = block_.order};
    if (totals.pages_by_pointer) return map;
    for (const auto& [index, by_origin] : pages_) map.blocks.push_back(Describe(index, by_origin));
    return map;
  }

  Report MakeReport(const LifetimeTotals& totals) override {
    pressure_.Finish();
    const PageblockMap map = Map(totals);
    Report report{.tables = {Summary(map, totals), Drawing(map), Blocks(map), Pinners(map),
                             pressure_.FallbacksTable(options_.text_rows),
                             pressure_.FailuresTable(options_.text_rows), FreeBlocks()}};
    NoteUnrecorded(replay_, Kind::kPage, report.notices);
    if (!replay_.Recorded(Kind::kPage)) return report;
    NoteUnseenFrees(replay_, Kind::kPage, report.notices);
    if (totals.pages_by_pointer) {
      report.notices.push_back({"no_pfns",
                                "the capture has neither pfns nor a page layout, so there is no "
                                "map; give --page-layout or --page-layout-from"});
    } else if (block_.assumed) {
      report.notices.push_back(
          {"assumed",
           fmt::format("the capture does not give the pageblock order, so {} is assumed; "
                       "give --pageblock-order, from the target's /proc/pagetypeinfo",
                       block_.order)});
    }
    return report;
  }

 private:
  using AllocationKey = std::pair<uint64_t, uint64_t>;  // First pfn and time.
  using PagesByOrigin = std::map<OriginId, uint64_t>;
  struct Piece {
    uint64_t pfn = 0;
    uint32_t order = 0;
  };

  const Target& target() const { return replay_.capture().facts().target; }
  uint64_t block_pages() const { return uint64_t{1} << block_.order; }
  Value BytesOf(uint64_t pages) const {
    return PageBytesCell(target(), pages * target().page_size.value_or(0));
  }

  void AddPages(uint64_t block, OriginId origin, uint64_t pages) {
    if (pages == 0) return;
    const auto [entry, added] = pages_[block].try_emplace(origin);
    entry->second += pages;
    if (added && ++entries_ > kMostPageblockEntries) {
      throw Error(replay_.capture().name() +
                  ": the map would have too many pageblocks; give a larger --pageblock-order");
    }
  }

  // Shares what is left of an allocation that is larger than a pageblock among its blocks.
  void Spread(const Allocation& allocation, const Origin& origin, uint64_t pages) {
    std::vector<Piece>& pieces = freed_pieces_[{allocation.address, allocation.time_ns}];
    std::sort(pieces.begin(), pieces.end(), [](const Piece& a, const Piece& b) {
      return std::tie(a.pfn, b.order) < std::tie(b.pfn, a.order);
    });
    std::map<uint64_t, uint64_t> freed_by_block;
    uint64_t covered_until = 0;
    for (const Piece& piece : pieces) {
      if (piece.pfn < covered_until || piece.order >= origin.order) continue;
      const uint64_t piece_pages = uint64_t{1} << piece.order;
      covered_until = piece.pfn + piece_pages;
      for (uint64_t done = 0; done < piece_pages; done += block_pages()) {
        freed_by_block[(piece.pfn + done) >> block_.order] += std::min(piece_pages, block_pages());
      }
    }
    for (uint64_t block = allocation.address >> block_.order; pages != 0; ++block) {
      const auto freed = freed_by_block.find(block);
      const uint64_t gone = freed != freed_by_block.end() ? freed->second : 0;
      const uint64_t here = std::min(pages, block_pages() - std::min(gone, block_pages()));
      AddPages(block, origin.id, here);
      pages -= here;
    }
  }

  Pageblock Describe(uint64_t index, const PagesByOrigin& by_origin) const {
    Pageblock block{.first_pfn = index << block_.order};
    std::map<SiteId, std::pair<uint64_t, uint64_t>> by_site;  // Immovable pages, and all.
    for (const auto& [id, pages] : by_origin) {
      const Origin& origin = catalog_.origin(id);
      const auto counter = PageblockCounter(target(), origin);
      block.*counter += pages;
      by_site[origin.site].first += CountsImmovablePages(counter) ? pages : 0;
      by_site[origin.site].second += pages;
    }
    const uint64_t immovable = block.unmovable + block.reclaimable;
    block.pinned = immovable != 0 && immovable * 100 <= block_pages() * options_.sparse_percent;
    // Names settle a tie, since the ids of sites depend on what else shares the replay.
    block.top_site = std::max_element(by_site.begin(), by_site.end(), [this](auto& a, auto& b) {
                       if (a.second != b.second) return a.second < b.second;
                       return SiteBefore(catalog_.site(b.first), catalog_.site(a.first));
                     })->first;
    return block;
  }

  Table Summary(const PageblockMap& map, const LifetimeTotals& totals) const {
    Pageblock all;
    uint64_t pinned_blocks = 0;
    uint64_t pinning_pages = 0;
    for (const Pageblock& block : map.blocks) {
      all.unmovable += block.unmovable;
      all.reclaimable += block.reclaimable;
      all.movable += block.movable;
      all.other += block.other;
      pinned_blocks += block.pinned ? 1 : 0;
      pinning_pages += block.pinned ? block.unmovable + block.reclaimable : 0;
    }
    const auto mapped = [&](const Value& value) {
      return totals.pages_by_pointer ? Value() : value;
    };
    // A fallback's event has no GFP flags to be chosen by.
    const bool knows_fallbacks =
        replay_.Recorded(EventRole::kPageFallback) && !replay_.filter().Asks("gfp");
    const auto traced = [&](uint64_t count) { return knows_fallbacks ? Value(count) : Value(); };
    const Doubts doubts = RecordingDoubts(replay_, Kind::kPage);

    Table table{.path = "summary", .title = "Outstanding pages", .form = Table::Form::kRecord};
    table.AddField({"pageblock_order", "Pageblock order"}, block_.order);
    table.AddField({"pageblock_bytes", "Pageblock size", Unit::kBytes}, BytesOf(block_pages()));
    table.AddField({"unmovable_pages", "Unmovable pages"}, mapped(all.unmovable));
    table.AddField({"reclaimable_pages", "Reclaimable pages"}, mapped(all.reclaimable));
    table.AddField({"movable_pages", "Movable pages"}, mapped(all.movable));
    table.AddField({"other_pages", all.other != 0 ? "Other pages" : ""}, mapped(all.other));
    table.AddField({"blocks", "Blocks that hold them"}, mapped(map.blocks.size()));
    table.AddField({"pinned_blocks", "Pinned blocks"}, mapped(pinned_blocks));
    table.AddField({"pinning_pages", "Pages that pin them"}, mapped(pinning_pages));
    table.AddField({"fallbacks", "Fallbacks"}, traced(pressure_.fallbacks()));
    table.AddField({"fragmenting_fallbacks", "Fragmenting fallbacks"},
                   traced(pressure_.fragmenting_fallbacks()));
    table.AddField({"failures", "Failed allocations"}, totals[Kind::kPage].failures);
    table.AddField({"trust", "Trust"}, doubts.Trust());
    table.AddField({"doubts", ""}, doubts.Keys());
    if (!doubts.Text().empty()) table.AddField({"", "Doubts"}, doubts.Text());
    return table;
  }

  Table Drawing(const PageblockMap& map) const {
    std::map<uint64_t, std::string> lines;
    for (const Pageblock& block : map.blocks) {
      const uint64_t index = block.first_pfn >> block_.order;
      const uint64_t column = index % kBlocksPerMapLine;
      std::string& line = lines.try_emplace(index - column, kBlocksPerMapLine, '.').first->second;
      line[static_cast<size_t>(column)] = PageblockLetter(block);
    }
    Table table{.title = lines.empty() ? "" : "Physical memory",
                .columns = {{"", "From pfn", Unit::kHex}, {"", "One letter for each pageblock"}},
                .text_rows = kMapLinesShown,
                .note =
                    "! pinned   U much that cannot move   m only movable   ? other type   "
                    ". nothing seen",
                .is_picture = true};
    for (auto& [index, line] : lines) {
      table.rows.push_back({index << block_.order, std::move(line)});
    }
    return table;
  }

  Table Blocks(const PageblockMap& map) const {
    Table table{.path = "blocks",
                .columns = {{"pfn", "", Unit::kHex},
                            {"unmovable_pages", ""},
                            {"reclaimable_pages", ""},
                            {"movable_pages", ""},
                            {"other_pages", ""},
                            {"pinned", ""},
                            {"top_callsite", ""}}};
    for (const Pageblock& block : map.blocks) {
      table.rows.push_back({block.first_pfn, block.unmovable, block.reclaimable, block.movable,
                            block.other, block.pinned, catalog_.site(block.top_site).Text()});
    }
    return table;
  }

  struct Pinner {
    uint64_t blocks = 0;
    uint64_t blocks_alone = 0;
    uint64_t unmovable = 0;
    uint64_t reclaimable = 0;
  };

  std::vector<std::pair<RowKey, Pinner>> FindPinners(const PageblockMap& map) const {
    std::map<RowKey, Pinner> pinners;
    for (const Pageblock& block : map.blocks) {
      if (!block.pinned) continue;
      std::set<Pinner*> here;
      for (const auto& [id, pages] : pages_.at(block.first_pfn >> block_.order)) {
        const auto counter = PageblockCounter(target(), catalog_.origin(id));
        if (!CountsImmovablePages(counter)) continue;
        Pinner& pinner = pinners[pressure_.by_site().KeyOf(catalog_.origin(id))];
        (counter == &Pageblock::unmovable ? pinner.unmovable : pinner.reclaimable) += pages;
        here.insert(&pinner);
      }
      for (Pinner* pinner : here) {
        ++pinner->blocks;
        pinner->blocks_alone += here.size() == 1 ? 1 : 0;
      }
    }
    std::vector<std::pair<RowKey, Pinner>> rows(pinners.begin(), pinners.end());
    SortLargestFirst(rows, [](const auto& row) {
      return std::pair(row.second.blocks_alone, row.second.blocks);
    });
    return rows;
  }

  Table Pinners(const PageblockMap& map) const {
    Table table{.path = "pinners",
                .columns = {{"blocks_alone", "Pins alone"},
                            {"bytes_pinned_alone", "Their size", Unit::kBytes},
                            {"blocks", "Is in"},
                            {"unmovable_pages", "Unmovable"},
                            {"reclaimable_pages", "Reclaimable"}},
                .text_rows = options_.text_rows};
    pressure_.by_site().AddColumns(table.columns);
    for (const auto& [caller, pinner] : FindPinners(map)) {
      table.rows.push_back({pinner.blocks_alone, BytesOf(pinner.blocks_alone * block_pages()),
                            pinner.blocks, pinner.unmovable, pinner.reclaimable});
      pressure_.by_site().AddCells(table.rows.back(), caller);
    }
    if (table.rows.empty()) return table;
    table.title = "Who pins pageblocks";
    table.note = fmt::format(
        "A block is pinned when pages that cannot move fill at most {}% of it. Pages from before "
        "the recording are not seen, and may pin it too.",
        options_.sparse_percent);
    return table;
  }

  Table FreeBlocks() const {
    const ProcFilePair buddyinfo = FindProcFile(replay_.capture(), "buddyinfo");
    const auto parse = [](const std::string* text) {
      return text != nullptr ? ParseBuddyinfo(*text) : std::vector<uint64_t>();
    };
    const std::vector<uint64_t> start = parse(buddyinfo.start);
    const std::vector<uint64_t> end = parse(buddyinfo.end);
    Table table{.path = "free_blocks",
                .columns = {{"order", "Order"},
                            {"block_bytes", "Size", Unit::kBytes},
                            {"at_start", "At start"},
                            {"at_end", "At end"}}};
    for (size_t order = 0; order < std::max(start.size(), end.size()); ++order) {
      const auto count = [order](const std::vector<uint64_t>& blocks) {
        return order < blocks.size() ? Value(blocks[order]) : Value();
      };
      table.rows.push_back({order, BytesOf(uint64_t{1} << order), count(start), count(end)});
    }
    if (!table.rows.empty()) table.title = "Free blocks in buddyinfo";
    return table;
  }

  Replay& replay_;
  const Catalog& catalog_;
  PagemapOptions options_;
  PageblockOrder block_;
  uint64_t first_ns_;  // What a replay that is shared has carried from before is left out.
  PagePressure pressure_;
  std::map<AllocationKey, std::vector<Piece>> freed_pieces_;  // Of those larger than a pageblock.
  std::map<AllocationKey, uint64_t> moved_;                   // The pfn that a block starts at now.
  std::map<uint64_t, PagesByOrigin> pages_;                   // By pfn >> the pageblock order.
  size_t entries_ = 0;
};

}  // namespace

std::unique_ptr<PagemapAnalysis> MakePagemapAnalysis(Replay& replay,
                                                     const PagemapOptions& options) {
  return std::make_unique<PagemapObserver>(replay, options);
}

Report MakePagemapReport(Replay& replay, const PagemapOptions& options) {
  if (replay.capture().facts().recording.sampling) {
    throw Error(
        replay.capture().name() +
        ": is a sample, which cannot show how full a pageblock is; record without --sample");
  }
  return PagemapObserver(replay, options).Run(replay);
}

}  // namespace kmem
