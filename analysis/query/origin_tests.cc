#include "kmem/analysis/query/origin_tests.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/lifetimes/gfp_flags.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

Match MatchIf(bool holds) { return holds ? Match::kYes : Match::kNo; }

bool NameMatches(std::string_view pattern, std::optional<std::string_view> name) {
  return name && GlobMatch(pattern, *name);
}

std::string InUpperCase(std::string_view text) {
  std::string upper(text);
  for (char& c : upper) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return upper;
}

// Without "call_site=", "=> ", "? " or "[<ffffffff8100>] ".
std::string_view WithoutFrameLead(std::string_view text) {
  if (text.starts_with("[<") && text.find(">] ") != std::string_view::npos) {
    text = Trim(text.substr(text.find(">] ") + 2));
  }
  for (const std::string_view lead : {"call_site=", "caller=", "=>", "? "}) {
    if (text.starts_with(lead)) text = Trim(text.substr(lead.size()));
  }
  // Linux 2.6 and trace-cmd put the site in parentheses.
  if (text.starts_with('(') && text.ends_with(')')) text = text.substr(1, text.size() - 2);
  return text;
}

bool SiteMatches(const SitePattern& pattern, const Site& site) {
  // A pasted site names its module, but a text trace may not.
  if (!pattern.module.empty() && !site.location.object.empty() &&
      !NameMatches(pattern.module, site.Module()) && site.address) {
    return false;
  }
  return NameMatches(pattern.place, site.Function()) || NameMatches(pattern.place, site.Text()) ||
         (site.address && pattern.place == Hex(*site.address));
}

Match MatchSite(const SitePattern& pattern, SiteId id, const Catalog& catalog) {
  return id == SiteId::kUnknown ? Match::kUnknown : MatchIf(SiteMatches(pattern, catalog.site(id)));
}

Match MatchModule(const std::string& typed, SiteId id, const Catalog& catalog) {
  if (id == SiteId::kUnknown) return Match::kUnknown;
  const Site& site = catalog.site(id);
  return MatchIf(NameMatches(ModulePattern(typed), site.Module()) ||
                 typed == site.location.object || NameMatches(typed, site.Module()));
}

}  // namespace

SitePattern ParseSitePattern(std::string_view text) {
  SitePattern pattern;
  text = WithoutFrameLead(Trim(text));
  if (const size_t bracket = text.rfind('[');
      bracket != 0 && bracket != std::string_view::npos && text.ends_with(']')) {
    // The kernel may add the module's build-id.
    std::string_view inside = text.substr(bracket + 1, text.size() - bracket - 2);
    if (const std::string_view name = TakeWord(inside); name != "kernel") {
      pattern.module = ModulePattern(name);
    }
    text = Trim(text.substr(0, bracket));
  }
  constexpr size_t kDigitsOfAddress = 16;
  const size_t plus = text.find('+');
  if (const std::optional<uint64_t> address = ParseHex(text);
      address && (StartsWithIgnoringCase(text, "0x") || text.size() == kDigitsOfAddress)) {
    pattern.place = Hex(*address);
  } else if (StartsWithIgnoringCase(text, "0x")) {
    pattern.place = ToLower(text);
  } else if (plus == std::string_view::npos) {
    pattern.place = text;
  } else {
    const std::string_view offset = text.substr(plus + 1, text.find('/', plus) - plus - 1);
    const std::optional<uint64_t> number = ParseHex(offset);
    pattern.place =
        fmt::format("{}+{}", text.substr(0, plus), number ? Hex(*number) : ToLower(offset));
  }
  return pattern;
}

std::string ModulePattern(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  if (text.ends_with(".ko")) text.remove_suffix(3);
  // The kernel turns the dashes of a module's file name into underscores.
  std::string name(text);
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
}

OriginTest ParseKindTest(std::string_view value) {
  std::string all;
  for (const KindInfo& info : kKinds) {
    if (EqualsIgnoringCase(value, info.key) || EqualsIgnoringCase(value, info.title)) {
      return [&info](const OriginFacts& facts) { return MatchIf(facts.origin.kind == info.kind); };
    }
    all.append(all.empty() ? "" : ", ") += info.key;
  }
  throw UsageError(fmt::format("\"{}\" is not one of {}", value, all));
}

OriginTest ParseSiteTest(std::string_view value) {
  return [pattern = ParseSitePattern(value)](const OriginFacts& facts) {
    return MatchSite(pattern, facts.origin.site, facts.catalog);
  };
}

OriginTest ParseModuleTest(std::string_view value) {
  return [typed = std::string(value)](const OriginFacts& facts) {
    return MatchModule(typed, facts.origin.site, facts.catalog);
  };
}

OriginTest ParseOwnerTest(std::string_view value) {
  return [pattern = ParseSitePattern(value)](const OriginFacts& facts) {
    Site bare = facts.catalog.site(facts.owner);
    bare.location.symbol = WithoutCompilerSuffix(bare.location.symbol);
    return std::max(MatchSite(pattern, facts.owner, facts.catalog),
                    MatchIf(SiteMatches(pattern, bare)));
  };
}

OriginTest ParseOwnerModuleTest(std::string_view value) {
  return [typed = std::string(value)](const OriginFacts& facts) {
    return MatchModule(typed, facts.owner, facts.catalog);
  };
}

OriginTest ParseCacheTest(std::string_view value) {
  return [pattern = std::string(value)](const OriginFacts& facts) {
    const Origin& origin = facts.origin;
    if (!origin.cache) return origin.kind == Kind::kSlab ? Match::kUnknown : Match::kNo;
    return MatchIf(facts.catalog.caches().Matches(pattern, *origin.cache));
  };
}

OriginTest ParseOrderTest(std::string_view value) {
  const size_t dash = value.find('-');
  const std::optional<uint64_t> least = ParseDecimal(Trim(value.substr(0, dash)));
  const std::optional<uint64_t> most =
      dash == std::string_view::npos ? least : ParseDecimal(Trim(value.substr(dash + 1)));
  if (!least || !most || *least > *most) {
    throw UsageError(fmt::format("\"{}\" is not a whole number, or a range such as 1-3", value));
  }
  return [least, most](const OriginFacts& facts) {
    const Origin& origin = facts.origin;
    return MatchIf(InfoOf(origin.kind).in_page_frames && origin.order >= *least &&
                   origin.order <= *most);
  };
}

OriginTest ParseGfpTest(std::string_view value) {
  return [flags = InUpperCase(value)](const OriginFacts& facts) {
    Match worst = Match::kYes;
    for (const std::string_view flag : Split(flags, '|')) {
      worst = std::min(worst, HasGfpFlag(facts, Trim(flag)));
    }
    return worst;
  };
}

OriginTest ParseMigrateTypeTest(std::string_view value) {
  constexpr std::string_view kPrefix = "MIGRATE_";
  if (StartsWithIgnoringCase(value, kPrefix)) value.remove_prefix(kPrefix.size());
  return [pattern = InUpperCase(value)](const OriginFacts& facts) {
    const std::optional<int32_t>& type = facts.origin.migratetype;
    return MatchIf(type && (pattern == std::to_string(*type) ||
                            GlobMatch(pattern, MigrateTypeName(facts.target, *type))));
  };
}

}  // namespace kmem
