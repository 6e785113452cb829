#include "kmem/cli/export/html_suspects.h"

#include <algorithm>
#include <span>
#include <tuple>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/views/suspect_finder.h"
#include "kmem/cli/export/html_text.h"
#include "kmem/cli/export/html_timeline.h"

namespace kmem {
namespace {

constexpr size_t kMostHtmlSuspects = 2000;
constexpr size_t kMostStudiedSuspects = 200;
constexpr size_t kMostSuspectStacks = 10;
constexpr size_t kMostSuspectFrames = 160;

// [step, bytes at its end], for the steps in which the level changed.
Value HtmlCurve(const LevelCurve& curve, const StepClock& clock) {
  Value::List changes;
  uint64_t before = 0;
  for (size_t step = 0; step <= clock.last; ++step) {
    if (curve.bytes[step] != before) changes.emplace_back(Value::List{step, curve.bytes[step]});
    before = curve.bytes[step];
  }
  return changes;
}

// The owner's site may have been named apart from the stack, and then has another id.
std::optional<size_t> OwnerInStack(std::span<const SiteId> stack, const Site& owner,
                                   const Catalog& catalog) {
  for (size_t i = 0; owner.address && i < stack.size(); ++i) {
    if (catalog.site(stack[i]).address == owner.address) return i;
  }
  for (size_t i = 0; !owner.location.symbol.empty() && i < stack.size(); ++i) {
    if (catalog.site(stack[i]).location.symbol == owner.location.symbol) return i;
  }
  return std::nullopt;
}

std::optional<std::string> TextInCell(const Value& cell) {
  const auto* text = std::get_if<std::string>(&cell.data);
  return text != nullptr ? std::optional(*text) : std::nullopt;
}

}  // namespace

void HtmlSuspects::Study(const std::vector<Suspect>& suspects, const Ledger& ledger,
                         const EntryAmounts& amounts, Levels& levels) {
  const TimeRange span = replay_.time_span().value_or(TimeRange{0, 0});
  const StepClock clock =
      levels.ClockUntil(replay_.work_span().value_or(span).last_ns, span.last_ns);
  steps_ = Value::Object{{"length", clock.step_ns}, {"count", clock.last + 1}};
  Naming naming(replay_.catalog());
  const std::map<KeyPart, OwnerSum> sums = SumByOwner(ledger, replay_.catalog(), replay_.target(),
                                                      naming, RecordedKinds(replay_), amounts);
  for (const Suspect& suspect :
       std::span(suspects).first(std::min(suspects.size(), kMostStudiedSuspects))) {
    const auto found = sums.find(suspect.owner);
    if (found == sums.end()) continue;
    const OwnerSum& sum = found->second;
    const bool has_curve = suspect.bytes && HasCourseOverTime(replay_);
    const auto curve = [&](bool wanted, const std::vector<EntryId>& entries) {
      return wanted ? HtmlCurve(levels.CurveOf(entries), clock) : Value();
    };
    // The verdict goes by the part that can leak.
    const bool is_mixed = !sum.own_entries.empty() && sum.own_entries.size() != sum.entries.size();
    details_[suspect.owner] =
        Value::Object{{"curve", curve(has_curve, sum.entries)},
                      {"own_curve", curve(has_curve && is_mixed, sum.own_entries)},
                      {"stacks", Stacks(sum, ledger, amounts)}};
  }
}

Value HtmlSuspects::Stacks(const OwnerSum& sum, const Ledger& ledger, const EntryAmounts& amounts) {
  using Key = std::tuple<Kind, SiteId, SiteId, StackId>;  // With the owner and the call site.
  std::map<Key, Amounts> by_stack;
  for (const EntryId id : sum.entries) {
    const Amounts part = amounts(id);
    if (part.outstanding == 0) continue;
    const Origin& origin = ledger.origin(id);
    const EntryKey& entry = ledger.key(id);
    by_stack[{origin.kind, entry.ownership.owner, origin.site, entry.stack}].Add(part);
  }
  std::vector<std::pair<Key, Amounts>> rows(by_stack.begin(), by_stack.end());
  SortLargestFirst(rows, [](const auto& row) {
    return std::pair(row.second.bytes_outstanding, row.second.outstanding);
  });
  const size_t shown = std::min(rows.size(), kMostSuspectStacks);
  const Catalog& catalog = replay_.catalog();
  Value::List stacks;
  for (const auto& [key, part] : std::span(rows).first(shown)) {
    const auto [kind, owner, site, stack_id] = key;
    const std::span<const SiteId> whole = catalog.stack(stack_id);
    const std::span<const SiteId> stack = whole.first(std::min(whole.size(), kMostSuspectFrames));
    Value::List frames;
    for (const SiteId frame : stack) frames.emplace_back(PositionOf(frame));
    stacks.emplace_back(
        Value::Object{{"kind", InfoOf(kind).key},
                      {"bytes", BytesCell(replay_.target(), kind, part.bytes_outstanding)},
                      {"objects", part.outstanding},
                      {"owner", PositionOf(owner)},
                      {"owner_at", OwnerInStack(stack, catalog.site(owner), catalog)},
                      {"frames", std::move(frames)},
                      {"frames_omitted", whole.size() - stack.size()}});
  }
  return Value::Object{{"rows", std::move(stacks)}, {"omitted", rows.size() - shown}};
}

size_t HtmlSuspects::PositionOf(SiteId id) {
  const auto [entry, added] = positions_.try_emplace(id, frames_.size());
  if (!added) return entry->second;
  const Site& site = replay_.catalog().site(id);
  // Nobody has the debug files of every program, so asking for them would only make for notices.
  const Value source = site.address && !site.user ? Value(lines_.Text(site.location)) : Value();
  frames_.emplace_back(Value::Object{{"label", HtmlName(SiteLabel(site).value_or("unknown"))},
                                     {"user", site.user},
                                     {"source", HtmlValue(source)}});
  return entry->second;
}

Value HtmlSuspects::Data(const Table& table) const {
  Value::List rows;
  const auto add = [&](const TableRow& cells) {
    Value::Object row;
    KeyPart owner;
    for (size_t c = 0; c < table.columns.size(); ++c) {
      const std::string& key = table.columns[c].key;
      if (key == "function") owner.name = TextInCell(cells.at(c));
      if (key == "module") owner.module = TextInCell(cells.at(c));
      if (!key.empty()) row.emplace_back(key, HtmlValue(cells.at(c)));
    }
    const auto details = details_.find(owner);
    row.emplace_back("label", HtmlName(OwnerLabel(owner)));
    row.emplace_back("details", details != details_.end() ? details->second : Value());
    rows.emplace_back(std::move(row));
    return true;
  };
  table.ForEachRow(add, kMostHtmlSuspects);
  const size_t omitted = table.size() + table.rows_cut - rows.size();
  return Value::Object{
      {"title", HtmlProse(table.title)}, {"rows", std::move(rows)}, {"omitted", omitted},
      {"note", HtmlProse(table.note)},   {"steps", steps_},         {"frames", frames_}};
}

}  // namespace kmem
