#include "kmem/analysis/lifetimes/gfp_flags.h"

#include <algorithm>
#include <array>

#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr std::string_view kBitPrefix = "__GFP_";

// The bits behind the names that stand for several, in every release since 4.4.
constexpr auto kGfpCompounds = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"__GFP_RECLAIM", "DIRECT_RECLAIM KSWAPD_RECLAIM"},
    {"GFP_ATOMIC", "HIGH KSWAPD_RECLAIM"},
    {"GFP_NOWAIT", "KSWAPD_RECLAIM"},
    {"GFP_NOIO", "DIRECT_RECLAIM KSWAPD_RECLAIM"},
    {"GFP_NOFS", "DIRECT_RECLAIM KSWAPD_RECLAIM IO"},
    {"GFP_KERNEL", "DIRECT_RECLAIM KSWAPD_RECLAIM IO FS"},
    {"GFP_KERNEL_ACCOUNT", "DIRECT_RECLAIM KSWAPD_RECLAIM IO FS ACCOUNT"},
    {"GFP_TEMPORARY", "DIRECT_RECLAIM KSWAPD_RECLAIM IO FS RECLAIMABLE"},
    {"GFP_USER", "DIRECT_RECLAIM KSWAPD_RECLAIM IO FS HARDWALL"},
    {"GFP_HIGHUSER", "DIRECT_RECLAIM KSWAPD_RECLAIM IO FS HARDWALL HIGHMEM"},
    {"GFP_HIGHUSER_MOVABLE", "DIRECT_RECLAIM KSWAPD_RECLAIM IO FS HARDWALL HIGHMEM MOVABLE"},
    {"GFP_TRANSHUGE_LIGHT", "IO FS HARDWALL HIGHMEM MOVABLE COMP NOMEMALLOC NOWARN"},
    {"GFP_TRANSHUGE", "DIRECT_RECLAIM IO FS HARDWALL HIGHMEM MOVABLE COMP NOMEMALLOC NOWARN"},
});

// Whether the printed name holds the bit, which is given without its prefix.
Match NameHoldsBit(std::string_view name, std::string_view bit, const Target& target) {
  using Release = std::pair<uint64_t, uint64_t>;
  const bool since_6_8 = name == "GFP_NOWAIT" && bit == "NOWARN";
  if (since_6_8 || (name == "GFP_ATOMIC" && bit == "ATOMIC")) {
    const std::optional<Release> release = MajorAndMinorOf(target.release.value_or(""));
    if (!release) return Match::kUnknown;
    const bool holds = since_6_8 ? *release >= Release(6, 8) : *release < Release(6, 3);
    return holds ? Match::kYes : Match::kNo;
  }
  // The zones are printed without underscores, and before Linux 4.6 so was every bit.
  std::string_view bits = name.substr(std::min(name.find("GFP_"), name.size()));
  bits.remove_prefix(std::min<size_t>(bits.size(), 4));
  for (const auto& [compound, its_bits] : kGfpCompounds) {
    if (compound == name) bits = its_bits;
  }
  const std::vector<std::string_view> held = Split(bits, ' ');
  return std::find(held.begin(), held.end(), bit) != held.end() ? Match::kYes : Match::kNo;
}

}  // namespace

Match HasGfpFlag(const OriginFacts& facts, std::string_view flag) {
  const Origin& origin = facts.origin;
  if (!origin.gfp) return Match::kUnknown;
  const std::vector<std::string_view> printed = Split(*origin.gfp, '|');
  for (const std::string_view name : printed) {
    if (GlobMatch(flag, name) || EqualsIgnoringCase(flag, name)) return Match::kYes;
  }
  if (!flag.starts_with(kBitPrefix)) return Match::kNo;
  if (facts.gfp_names != nullptr && origin.gfp_bits) {
    for (const auto& entry : facts.gfp_names->entries) {
      if (entry.name != flag || entry.value == 0) continue;
      return (*origin.gfp_bits & entry.value) == entry.value ? Match::kYes : Match::kNo;
    }
  }
  if (flag == "__GFP_RECLAIM") {
    return std::min(HasGfpFlag(facts, "__GFP_DIRECT_RECLAIM"),
                    HasGfpFlag(facts, "__GFP_KSWAPD_RECLAIM"));
  }
  Match best = Match::kNo;
  for (const std::string_view name : printed) {
    best = std::max(best, NameHoldsBit(name, flag.substr(kBitPrefix.size()), facts.target));
  }
  return best == Match::kUnknown && origin.gfp_bits ? Match::kNo : best;
}

}  // namespace kmem
