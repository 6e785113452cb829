#include "kmem/analysis/views/dead_cgroups.h"

#include <algorithm>

#include "kmem/analysis/lifetimes/gfp_flags.h"
#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/query/owner_sums.h"
#include "kmem/format/text.h"

namespace kmem {

DeadCgroups::DeadCgroups(Replay& replay) : replay_(replay) {
  for (const Snapshot& snapshot : replay.capture().OuterSnapshots()) {
    const std::string* removed = snapshot.Find("removed_cgroups");
    if (removed == nullptr) continue;
    LineReader lines(*removed);
    while (auto line = lines.Next()) {
      const std::optional<uint64_t> time_ns = ParseDecimal(TakeWord(*line));
      if (!time_ns || *time_ns > replay.filter().time.last_ns) continue;
      uint64_t& last_ns = removed_ns_[std::string(Trim(*line))];
      last_ns = std::max(last_ns, *time_ns);
    }
  }
  for (const auto& [path, time_ns] : removed_ns_) times_ns_.push_back(time_ns);
  std::sort(times_ns_.begin(), times_ns_.end());
  if (!any()) return;
  for (const SymbolListing& listing : replay.capture().DistinctSymbols()) {
    pages_go_to_parent_ = pages_go_to_parent_ || listing.symbols.AddressOf("lru_reparent_memcg");
  }
}

void DeadCgroups::OnOutstanding(const Allocation& allocation, const Origin& origin,
                                Portion portion) {
  if (!any() || origin.accounted != true) return;
  const auto after = std::lower_bound(times_ns_.begin(), times_ns_.end(), allocation.time_ns);
  if (after == times_ns_.end()) return;
  Held& held = held_[{allocation.entry, after - times_ns_.begin()}];
  held.objects += origin.weight();
  held.bytes += origin.weight() * portion.bytes;
}

// Over the years the kernel has learned to hand each kind over to the parent.
bool DeadCgroups::KeepsAlive(const Origin& origin) const {
  using Release = std::pair<uint64_t, uint64_t>;
  const Release release =
      MajorAndMinorOf(replay_.target().release.value_or("")).value_or(Release());
  if (origin.kind == Kind::kSlab) return release < Release(5, 3);
  if (origin.kind == Kind::kPercpu) return false;
  const bool of_user =
      origin.kind == Kind::kPage &&
      HasGfpFlag({origin, replay_.catalog(), replay_.target()}, "__GFP_MOVABLE") == Match::kYes;
  if (!of_user) return release < Release(5, 13);
  return !pages_go_to_parent_;
}

Table DeadCgroups::MakeTable(const Ledger& ledger, const ById<EntryId, uint8_t>& is_suppressed,
                             size_t text_rows) const {
  using Key = std::tuple<bool, std::string, KeyPart, Kind>;
  std::map<Key, Held> sums;
  const Catalog& catalog = replay_.catalog();
  for (const auto& [key, held] : held_) {
    const EntryKey& entry = ledger.key(key.first);
    const Origin& origin = ledger.origin(key.first);
    const auto removed = removed_ns_.find(catalog.task(entry.task).cgroup.value_or(""));
    if (is_suppressed[key.first] != 0 || removed == removed_ns_.end() ||
        removed->second < times_ns_[key.second] ||
        (origin.backs && replay_.Recorded(*origin.backs))) {
      continue;
    }
    Held& sum = sums[{KeepsAlive(origin), removed->first,
                      OwnerPart(catalog.site(entry.ownership.owner)), origin.kind}];
    sum.objects += held.objects;
    sum.bytes += held.bytes;
  }
  std::vector<std::pair<Key, Held>> rows(sums.begin(), sums.end());
  SortLargestFirst(
      rows, [](const auto& row) { return std::pair(std::get<0>(row.first), row.second.bytes); });
  Table table{.path = "dead_cgroups",
              .title = rows.empty() ? "" : "Still charged to cgroups that were removed",
              .columns = {{"cgroup", "Cgroup"},
                          {"bytes", "Bytes", Unit::kBytes},
                          {"objects", "Count"},
                          {"keeps_alive", "Keeps it alive"},
                          {"kind", "Kind"},
                          {"function", ""},
                          {"module", ""},
                          {"", "Owner"}},
              .text_rows = text_rows,
              .note = "The kernel has handed what does not keep its cgroup alive to the parent.",
              .is_of_suspects = true};
  for (const auto& [key, held] : rows) {
    const auto& [keeps_alive, path, owner, kind] = key;
    table.rows.push_back({path, BytesCell(replay_.target(), kind, held.bytes), held.objects,
                          keeps_alive, InfoOf(kind).key, owner.name, owner.module,
                          OwnerLabel(owner)});
  }
  return table;
}

}  // namespace kmem
