#include "kmem/analysis/query/suspects.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kmem/analysis/query/columns.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

using OwnerSums = std::map<KeyPart, OwnerSum>;

// Frees of objects from before the recording have no origin. They are the owner's if its own
// function made them, or code that otherwise frees next to nothing but the owner's objects.
std::map<KeyPart, uint64_t> OlderFreesByOwner(const OwnerSums& sums, const SuspectInputs& inputs) {
  std::map<SiteId, std::map<const KeyPart*, uint64_t>> frees;
  for (const auto& [owner, sum] : sums) {
    for (const EntryId id : sum.own_entries) {
      frees[inputs.levels.last_free_site(id)][&owner] += inputs.ledger.amounts(id).frees;
    }
  }
  std::map<KeyPart, uint64_t> older;
  for (const SiteId site : inputs.catalog.sites()) {
    const uint64_t count = inputs.levels.older_frees_at(site);
    if (count == 0 || site == SiteId::kUnknown) continue;
    KeyPart freer = OwnerPart(inputs.catalog.site(site));
    uint64_t all = 0;
    for (const auto& [owner, of_owner] : frees[site]) all += of_owner;
    for (const auto& [owner, of_owner] : frees[site]) {
      if (of_owner * 10 > all * 9) freer = *owner;
    }
    older[freer] += count;
  }
  return older;
}

// napi_consume_skb frees the data, and keeps the head for the next packet.
bool FitsSkbCaches(const OwnerSum& sum, const SuspectInputs& inputs) {
  constexpr uint64_t kHeadsForEachCpu = 128;
  const auto is_head_or_gone = [&](EntryId id) {
    const Origin& origin = inputs.ledger.origin(id);
    const std::string_view caller =
        BareFunctionName(inputs.catalog.site(origin.site).location.symbol);
    if (inputs.ledger.amounts(id).outstanding == 0) return true;
    if (origin.role == EventRole::kKmalloc) return false;  // The data, from the same call site.
    return origin.cache == "skbuff_head_cache" || caller == "alloc_skb" ||
           caller.ends_with("build_skb") || caller == "napi_skb_cache_get";
  };
  return sum.own.outstanding <= kHeadsForEachCpu * std::max<size_t>(inputs.target.cpus.size(), 1) &&
         std::all_of(sum.own_entries.begin(), sum.own_entries.end(), is_head_or_gone);
}

Suspect MakeSuspect(const KeyPart& owner, const OwnerSum& sum, uint64_t older_freed,
                    const SuspectInputs& inputs) {
  OwnerCase facts{sum, JudgeGrowth(inputs.levels.CurveOf(sum.own_entries), inputs.clock)};
  facts.older_freed = older_freed;
  facts.may_be_cached = FitsSkbCaches(sum, inputs);
  facts.has_no_owner = owner == KeyPart() && sum.kinds.Has(Kind::kPage);
  for (const EntryId id : sum.own_entries) {
    const Amounts part = inputs.ledger.amounts(id);
    const Origin& origin = inputs.ledger.origin(id);
    if (origin.kind == Kind::kSlab && part.frees < part.outstanding) {
      facts.slab_bytes_seldom_freed += part.bytes_outstanding;
    }
    if (origin.backs && part.outstanding != 0) facts.backs.Add(*origin.backs);
    facts.older_reused += inputs.levels.reuses_of_older(id);
    facts.long_held_freed += inputs.levels.frees_of_long_held(id);
    facts.kept_since_carry += inputs.levels.survivors_since_carry(id);
  }
  if (inputs.ledger.scan) facts.scan = inputs.ledger.scan->Sum(sum.own_entries);
  Suspect suspect{
      .owner = owner,
      .objects = sum.all.outstanding,
      .bytes_reclaimable = sum.bytes_reclaimable,
      .bytes_process = sum.bytes_process,
      .kinds = sum.kinds,
      .judgement = JudgeOwner(facts, inputs.evidence),
      .bytes_error = inputs.ledger.ErrorOf(sum.entries, Measure::kOutstanding),
      .scan = ScanOfEntries(inputs.ledger, sum.entries, sum.all.outstanding, inputs.catalog)};
  if (suspect.judgement.verdict == Verdict::kSteady &&
      facts.growth.shape != Growth::Shape::kStopped) {
    suspect.replacing = sum.own_entries;
  }
  if (sum.kinds.Has(Kind::kPage) && !inputs.target.page_size) return suspect;
  suspect.bytes = sum.all.bytes_outstanding;
  if (inputs.evidence.source != Evidence::Source::kEvents) return suspect;
  // What came at once has no rate.
  if (facts.growth.shape == Growth::Shape::kRising &&
      suspect.judgement.verdict <= Verdict::kUnsure) {
    suspect.bytes_per_hour = std::llround(std::min(facts.growth.bytes_per_second * 3600, 1e18));
  } else if (suspect.judgement.verdict == Verdict::kSteady) {
    suspect.bytes_per_hour = 0;
  }
  return suspect;
}

size_t ShownSuspects(const std::vector<Suspect>& suspects, size_t text_rows) {
  const auto may_leak = [](const Suspect& one) {
    return one.judgement.verdict <= Verdict::kUnsure;
  };
  return std::min<size_t>(text_rows, std::count_if(suspects.begin(), suspects.end(), may_leak));
}

std::string VerdictsInOneLine(const std::vector<Suspect>& suspects) {
  std::array<uint64_t, kVerdictNames.size()> bytes{};
  for (const Suspect& suspect : suspects) {
    uint64_t& sum = bytes[static_cast<size_t>(suspect.judgement.verdict)];
    sum = SaturatingSum(sum, suspect.bytes.value_or(0));
  }
  const bool leaks = suspects.front().judgement.verdict <= Verdict::kGrowing;
  std::string text = leaks ? "" : "none is growing";
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == 0) continue;
    text +=
        fmt::format("{}{} {}", text.empty() ? "" : ", ", FormatSize(bytes[i]), kVerdictNames[i]);
  }
  return text;
}

void FillSuspectRow(const Suspect& suspect, TableRow& row) {
  Value::List kinds;
  std::string kinds_text;
  for (const Kind kind : suspect.kinds.List()) {
    kinds.emplace_back(InfoOf(kind).key);
    kinds_text.append(kinds_text.empty() ? "" : ", ") += InfoOf(kind).key;
  }
  Value::List reasons;
  std::string reasons_text;
  for (const auto& [key, message] : suspect.judgement.reasons) {
    reasons.emplace_back(Value::Object{{"reason", key}, {"message", message}});
    reasons_text.append(reasons_text.empty() ? "" : ", ") += key;
  }
  row = {suspect.owner.name,
         suspect.owner.module,
         kVerdictNames[static_cast<size_t>(suspect.judgement.verdict)],
         suspect.bytes,
         suspect.objects,
         suspect.bytes_per_hour,
         suspect.bytes_per_hour ? FormatSize(*suspect.bytes_per_hour) : "",
         suspect.bytes_reclaimable,
         suspect.bytes_process,
         suspect.bytes_error,
         suspect.scan ? suspect.scan->CountsCell() : Value(),
         kinds,
         reasons,
         OwnerLabel(suspect.owner),
         kinds_text,
         reasons_text,
         suspect.scan ? suspect.scan->Text() : ""};
  if (!suspect.scan) return;
  row.insert(row.end(), {suspect.scan->bytes_unreferenced, suspect.scan->SourcesCell()});
}

}  // namespace

std::vector<Suspect> FindSuspects(const SuspectInputs& inputs) {
  Naming naming(inputs.catalog);
  const OwnerSums sums = SumByOwner(inputs.ledger, inputs.catalog, inputs.target, naming,
                                    inputs.evidence.recorded, inputs.amounts);
  std::map<KeyPart, uint64_t> older = OlderFreesByOwner(sums, inputs);
  std::vector<Suspect> suspects;
  for (const auto& [owner, sum] : sums) {
    if (sum.all.outstanding != 0) suspects.push_back(MakeSuspect(owner, sum, older[owner], inputs));
  }
  SortLargestFirst(suspects, [](const Suspect& one) {
    return std::pair(-static_cast<int>(one.judgement.verdict), one.bytes);
  });
  return suspects;
}

Table SuspectsTable(std::vector<Suspect> suspects, size_t text_rows) {
  const bool estimates = std::any_of(suspects.begin(), suspects.end(),
                                     [](const Suspect& one) { return one.bytes_error != 0; });
  const bool scanned = !suspects.empty() && suspects.front().scan;
  Table table{.path = "suspects",
              .title = suspects.empty() ? "" : "Suspects: " + VerdictsInOneLine(suspects),
              .columns = {{"function", ""},
                          {"module", ""},
                          {"verdict", "Verdict"},
                          {"bytes", "Bytes", Unit::kBytes},
                          {"objects", "Count"},
                          {"bytes_per_hour", "", Unit::kBytes},
                          {"", "An hour"},
                          {"bytes_reclaimable", "", Unit::kBytes},
                          {"bytes_process", "", Unit::kBytes},
                          {"bytes_error", estimates ? "Error" : "", Unit::kBytes},
                          {"scan", ""},
                          {"kinds", ""},
                          {"reasons", ""},
                          {"", "Owner"},
                          {"", "Kinds"},
                          {"", "Reasons"},
                          {"", scanned ? "Scan" : ""}},
              .text_rows = ShownSuspects(suspects, text_rows),
              .is_of_suspects = true};
  if (scanned) {
    table.columns.insert(table.columns.end(),
                         {{"bytes_unreferenced", "", Unit::kBytes}, {"referenced_from", ""}});
  }
  table.StreamRows(std::move(suspects), FillSuspectRow);
  return table;
}

Table ReferencesTable(const std::vector<Suspect>& suspects, size_t text_rows) {
  constexpr size_t kSourcesShown = 2;
  Table table{.columns = {{"", "Owner"}, {"", "Count"}, {"", "Referenced from"}},
              .is_of_suspects = true};
  for (const Suspect& suspect : std::span(suspects).first(ShownSuspects(suspects, text_rows))) {
    if (!suspect.scan) continue;
    const std::span sources = suspect.scan->referenced_from;
    for (const auto& [source, objects] : sources.first(std::min(sources.size(), kSourcesShown))) {
      table.title = "What points to them";
      table.rows.push_back({OwnerLabel(suspect.owner), objects, SourceText(source)});
    }
  }
  return table;
}

Table ReasonsTable(const std::vector<Suspect>& suspects, size_t text_rows) {
  Table table{.form = Table::Form::kRecord, .is_of_suspects = true};
  std::vector<Reason> told;
  for (const Suspect& suspect : std::span(suspects).first(ShownSuspects(suspects, text_rows))) {
    for (const Reason& reason : suspect.judgement.reasons) {
      if (std::find(told.begin(), told.end(), reason) != told.end()) continue;
      told.push_back(reason);
      table.title = "Reasons";
      table.AddField({"", std::string(reason.key)}, reason.message);
    }
  }
  return table;
}

}  // namespace kmem
