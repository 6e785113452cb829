#include "kmem/analysis/views/suppressions.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kmem/analysis/names/stable_name.h"
#include "kmem/analysis/query/origin_tests.h"
#include "kmem/format/error.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// In the order of Suppressions::Kind.
constexpr std::array<std::string_view, 5> kSuppressionKinds = {"site", "stack", "cache", "module",
                                                               "task"};

// Task names may hold a '#', so a comment starts only at the start of a word.
std::string_view WithoutRuleComment(std::string_view line) {
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '#' && (i == 0 || line[i - 1] == ' ' || line[i - 1] == '\t')) {
      return Trim(line.substr(0, i));
    }
  }
  return line;
}

bool RuleMatchesSite(const std::string& pattern, const Site& site) {
  const std::optional<std::string> text = site.Text();
  if (!text) return false;
  const std::string_view symbol = site.location.symbol;
  return GlobMatch(pattern, *text) ||
         (!symbol.empty() &&
          (GlobMatch(pattern, symbol) || GlobMatch(pattern, StableFunctionName(symbol))));
}

}  // namespace

Suppressions::Rule Suppressions::ParseRule(std::string_view line, const std::string& where) {
  Kind kind = Kind::kSite;
  std::string_view pattern = line;
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const std::string name = ToLower(Trim(line.substr(0, colon)));
    const auto* found = std::find(kSuppressionKinds.begin(), kSuppressionKinds.end(), name);
    if (found == kSuppressionKinds.end()) {
      throw Error(
          fmt::format("{}: \"{:.60}\" is no kind of rule; use site, stack, cache, module or task",
                      where, name));
    }
    kind = static_cast<Kind>(found - kSuppressionKinds.begin());
    pattern = Trim(line.substr(colon + 1));
  }

  std::string text(pattern);
  if (kind == Kind::kSite || kind == Kind::kStack) text = ParseSitePattern(pattern).place;
  if (kind == Kind::kModule) text = ModulePattern(pattern);
  if (text.empty()) throw Error(where + ": the rule has no pattern; write KIND:PATTERN");
  if (kind != Kind::kTask && text.find_first_of(" \t,;\"") != std::string::npos) {
    throw Error(fmt::format("{}: \"{:.60}\" is not one name; write one KIND:PATTERN on each line",
                            where, text));
  }
  return {kind, std::move(text)};
}

void Suppressions::Parse(std::string_view text, const std::string& file_name) {
  LineReader lines(text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const std::string_view rule = WithoutRuleComment(*line);
    if (rule.empty()) continue;
    rules_.push_back(ParseRule(rule, fmt::format("{}: line {}", file_name, lines.line_number())));
  }
  std::sort(rules_.begin(), rules_.end());
  rules_.erase(std::unique(rules_.begin(), rules_.end()), rules_.end());
}

std::string Suppressions::RuleText(size_t rule) const {
  const auto& [kind, pattern] = rules_[rule];
  return fmt::format("{}:{}", kSuppressionKinds[static_cast<size_t>(kind)], pattern);
}

bool Suppressions::Has(Kind kind) const {
  return std::any_of(rules_.begin(), rules_.end(),
                     [kind](const Rule& rule) { return rule.first == kind; });
}

std::optional<size_t> Suppressions::Match(const Catalog& catalog, const EntryKey& entry) const {
  const Origin& origin = catalog.origin(entry.origin);
  const Site& site = catalog.site(origin.site);
  const auto matches = [&](const Rule& rule) {
    const std::string& pattern = rule.second;
    const auto names = [&](const auto& name) { return name && GlobMatch(pattern, *name); };
    switch (rule.first) {
      case Kind::kStack:
        for (const SiteId frame : catalog.stack(entry.stack)) {
          if (RuleMatchesSite(pattern, catalog.site(frame))) return true;
        }
        [[fallthrough]];  // The call site is known even where no stack was recorded.
      case Kind::kSite:
        return RuleMatchesSite(pattern, site);
      case Kind::kCache:
        return origin.cache && catalog.caches().Matches(pattern, *origin.cache);
      case Kind::kModule:
        return names(site.Module());
      case Kind::kTask:
        return names(catalog.task(entry.task).comm);
    }
    return false;
  };
  const auto found = std::find_if(rules_.begin(), rules_.end(), matches);
  if (found == rules_.end()) return std::nullopt;
  return static_cast<size_t>(found - rules_.begin());
}

}  // namespace kmem
