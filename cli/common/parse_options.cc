#include <getopt.h>

#include <fmt/core.h>

#include <algorithm>

#include "kmem/cli/common/options.h"
#include "kmem/format/error.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// The options in the two forms that getopt_long takes.
class GetoptTables {
 public:
  explicit GetoptTables(const Options& options) {
    for (const Option& one : options.all()) {
      for (const std::string_view name : Split(one.names, ',')) {
        spellings_.push_back({std::string(name), &one});
      }
    }
    for (size_t i = 0; i < spellings_.size(); ++i) {
      const auto& [name, one] = spellings_[i];
      const bool valued = !one->value.empty();
      if (name.starts_with("--")) {
        long_.push_back({name.c_str() + 2, valued ? required_argument : no_argument, nullptr,
                         kFirstLongCode + static_cast<int>(i)});
      } else {
        short_ += name.substr(1) + (valued ? ":" : "");
      }
    }
    long_.push_back({});
  }

  const char* short_options() const { return short_.c_str(); }
  const option* long_options() const { return long_.data(); }

  // Null for a code that getopt_long does not know.
  const std::pair<std::string, const Option*>* Find(int code) const {
    if (code >= kFirstLongCode) return &spellings_[static_cast<size_t>(code - kFirstLongCode)];
    const std::string name = {'-', static_cast<char>(code)};
    const auto found = std::find_if(spellings_.begin(), spellings_.end(),
                                    [&](const auto& spelling) { return spelling.first == name; });
    return found == spellings_.end() ? nullptr : &*found;
  }

 private:
  static constexpr int kFirstLongCode = 256;

  std::vector<std::pair<std::string, const Option*>> spellings_;
  // "+" stops at each operand, and ":" tells a missing value from an unknown option.
  std::string short_ = "+:";
  std::vector<option> long_;
};

// `word` is the argument in which getopt_long found `code`.
void ApplyOption(const GetoptTables& tables, int code, std::string_view word) {
  const auto* spelling = tables.Find(code == '?' || code == ':' ? optopt : code);
  const std::string_view typed = word.substr(0, word.find('='));
  // An abbreviation would stop working as soon as a later release adds a similar option.
  if (spelling == nullptr || (typed.starts_with("--") && typed != spelling->first)) {
    throw UsageError(fmt::format("unknown option {}", typed));
  }
  const auto& [name, one] = *spelling;
  if (code == ':') throw UsageError(fmt::format("{} needs a value: {}", name, one->value));
  if (code == '?') throw UsageError(fmt::format("{} takes no value", name));
  try {
    one->apply(one->value.empty() ? "" : optarg);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", name, error.what()));
  }
}

}  // namespace

std::vector<std::string> ParseOptions(const Options& options,
                                      const std::vector<std::string>& arguments,
                                      bool operands_end_options) {
  const GetoptTables tables(options);
  std::vector<std::string> words = {""};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  std::vector<std::string> operands;
  const int count = static_cast<int>(words.size());
  optind = 0;
  for (int at = 1; at < count; at = optind) {
    const std::string& word = words[static_cast<size_t>(at)];
    const int code =
        getopt_long(count, argv.data(), tables.short_options(), tables.long_options(), nullptr);
    if (code != -1) {
      ApplyOption(tables, code, word);
    } else if (word == "--" || operands_end_options) {
      operands.insert(operands.end(), words.begin() + optind, words.end());
      break;
    } else {
      operands.push_back(word);
      ++optind;
    }
  }
  return operands;
}

}  // namespace kmem
