#include "kmem/cli/common/options.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kmem/format/error.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// An option that stores what `parse` makes of its value, or says what was `expected`.
template <typename Into, typename Parse>
auto StoreParsed(Into& into, Parse parse, const char* expected) {
  return [&into, parse, expected](const std::string& value) {
    const auto parsed = parse(Trim(value));
    if (!parsed) throw UsageError(fmt::format("\"{}\" is not {}", value, expected));
    into = *parsed;
  };
}

void MergeSorted(const std::vector<uint32_t>& more, std::vector<uint32_t>& into) {
  std::set<uint32_t> all(into.begin(), into.end());
  all.insert(more.begin(), more.end());
  into.assign(all.begin(), all.end());
}

}  // namespace

void Options::Each(std::string names, std::string value, std::string help,
                   std::function<void(const std::string&)> apply) {
  all_.push_back({std::move(names), std::move(value), std::move(help), group_, std::move(apply)});
}

void Options::Flag(std::string names, std::string help, bool& into) {
  Each(std::move(names), "", std::move(help), [&into](const std::string&) { into = true; });
}

void Options::Text(std::string names, std::string value, std::string help, std::string& into) {
  Each(std::move(names), std::move(value), std::move(help),
       [&into](const std::string& text) { into = text; });
}

void Options::List(std::string names, std::string value, std::string help,
                   std::vector<std::string>& into) {
  Each(std::move(names), std::move(value), std::move(help), [&into](const std::string& text) {
    for (const std::string_view item : Split(text, ',')) {
      if (Trim(item).empty()) throw UsageError(fmt::format("\"{}\" has an empty item", text));
      into.emplace_back(Trim(item));
    }
  });
}

void Options::Choice(std::string names, std::vector<std::string> choices, std::string help,
                     std::string& into) {
  std::string listed;
  for (const std::string& choice : choices) listed += (listed.empty() ? "" : "|") + choice;
  Each(std::move(names), listed, std::move(help),
       [&into, choices = std::move(choices), listed](const std::string& text) {
         const auto chosen = std::find_if(choices.begin(), choices.end(), [&](const auto& choice) {
           return EqualsIgnoringCase(choice, Trim(text));
         });
         if (chosen == choices.end()) {
           throw UsageError(fmt::format("\"{}\" is not one of {}", text, listed));
         }
         into = *chosen;
       });
}

void Options::Number(std::string names, std::string value, std::string help,
                     std::optional<uint64_t>& into) {
  Each(std::move(names), std::move(value), std::move(help),
       StoreParsed(into, ParseNumber, "a whole number of 0 or more"));
}

void Options::Size(std::string names, std::string help, std::optional<uint64_t>& bytes) {
  Each(std::move(names), "SIZE", std::move(help),
       StoreParsed(bytes, ParseSize, "a size such as 4096, 64K or 1.5M"));
}

void Options::Seconds(std::string names, std::string help, std::optional<uint64_t>& nanoseconds) {
  Each(std::move(names), "DURATION", std::move(help),
       StoreParsed(nanoseconds, ParseDuration, "a duration such as 10 (seconds), 500ms or 1h30m"));
}

void Options::NumberList(std::string names, std::string value, std::string help, uint32_t largest,
                         std::vector<uint32_t>& into) {
  Each(std::move(names), std::move(value), std::move(help),
       [&into, largest](const std::string& text) {
         const auto more = ParseNumberList(text, largest);
         if (!more) {
           throw UsageError(fmt::format(
               "\"{}\" is not a list of numbers from 0 to {}, such as 0,2-3", text, largest));
         }
         MergeSorted(*more, into);
       });
}

void Options::CpuList(std::string names, std::string help, std::vector<uint32_t>& into) {
  Each(std::move(names), "CPUS", std::move(help), [&into](const std::string& text) {
    std::vector<uint32_t> more;
    StoreParsed(more, ParseCpuList, "a list of CPUs such as 0,2-3")(text);
    MergeSorted(more, into);
  });
}

}  // namespace kmem
