#include "kmem/cli/export/html_map.h"

#include <algorithm>
#include <map>
#include <span>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/rollup.h"
#include "kmem/cli/export/html_text.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr uint32_t kMapColumnBits = 6;
constexpr size_t kMostMapRows = 48;
constexpr size_t kMostSquareSites = 8;

// Splits blocks, which are in order, into runs whose pfns differ only below bit `order`.
std::vector<std::span<const Pageblock>> PageblockRuns(std::span<const Pageblock> blocks,
                                                      uint32_t order) {
  std::vector<std::span<const Pageblock>> runs;
  while (!blocks.empty()) {
    size_t count = 1;
    while (count < blocks.size() &&
           blocks[count].first_pfn >> order == blocks.front().first_pfn >> order) {
      ++count;
    }
    runs.push_back(blocks.first(count));
    blocks = blocks.subspan(count);
  }
  return runs;
}

// The blocks of a square for which `pagemap` names one site.
struct SquareHolder {
  std::string site;
  uint64_t blocks = 0;
  uint64_t pinned = 0;
};

// Those that pin come first.
std::vector<SquareHolder> HoldersOfSquare(std::span<const Pageblock> blocks,
                                          const Catalog& catalog) {
  std::map<std::string, SquareHolder> by_site;
  for (const Pageblock& block : blocks) {
    SquareHolder& holder = by_site[SiteLabel(catalog.site(block.top_site)).value_or("unknown")];
    ++holder.blocks;
    holder.pinned += block.pinned ? 1 : 0;
  }
  std::vector<SquareHolder> holders;
  holders.reserve(by_site.size());
  for (const auto& [site, holder] : by_site)
    holders.push_back({site, holder.blocks, holder.pinned});
  SortLargestFirst(holders,
                   [](const SquareHolder& one) { return std::pair(one.pinned, one.blocks); });
  return holders;
}

Value HtmlSquare(std::span<const Pageblock> blocks, uint32_t order, const Catalog& catalog) {
  Pageblock sum;
  size_t pinned = 0;
  for (const Pageblock& block : blocks) {
    sum.unmovable += block.unmovable;
    sum.reclaimable += block.reclaimable;
    sum.movable += block.movable;
    sum.other += block.other;
    pinned += block.pinned ? 1 : 0;
  }
  const std::vector<SquareHolder> holders = HoldersOfSquare(blocks, catalog);
  const size_t shown = std::min(holders.size(), kMostSquareSites);
  Value::List sites;
  for (const SquareHolder& holder : std::span(holders).first(shown)) {
    sites.emplace_back(Value::List{HtmlName(holder.site), holder.blocks, holder.pinned});
  }
  return Value::Object{
      {"pfn", Hex(blocks.front().first_pfn >> order << order)},
      {"pages", Value::List{sum.unmovable, sum.reclaimable, sum.movable, sum.other}},
      {"pinned", pinned},
      {"sites", std::move(sites)},
      {"more", holders.size() - shown}};
}

}  // namespace

Value HtmlMap(const PageblockMap& map, const Catalog& catalog) {
  uint32_t order = map.pageblock_order;
  while (PageblockRuns(map.blocks, order + kMapColumnBits).size() > kMostMapRows) ++order;
  Value::List squares;
  for (const std::span<const Pageblock> blocks : PageblockRuns(map.blocks, order)) {
    squares.push_back(HtmlSquare(blocks, order, catalog));
  }
  return Value::Object{{"pages_per_square", uint64_t{1} << order},
                       {"blocks_per_square", uint64_t{1} << (order - map.pageblock_order)},
                       {"squares", std::move(squares)}};
}

}  // namespace kmem
