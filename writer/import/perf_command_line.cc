#include "kmem/writer/import/perf_command_line.h"

#include <algorithm>
#include <string_view>

#include "kmem/format/text.h"

namespace kmem {
namespace {

struct PerfOption {
  std::string_view name;  // Without dashes.
  std::string_view value;
};

// The options of `perf record` whose value may be the next word.
constexpr std::string_view kPerfLettersWithValue = "cCDeFGjkmoprtu";
constexpr std::string_view kPerfWordsWithValue =
    "affinity branch-filter call-graph cgroup clang-opt clang-path clockid control count cpu delay "
    "event filter freq ldlat max-size mmap-flush mmap-pages num-thread-synthesize off-cpu-thresh "
    "output pid proc-map-timeout realtime setup-filter switch-max-files switch-output-event synth "
    "tid uid vmlinux";
// The others that matter here, or that are the start of one above.
constexpr std::string_view kPerfWordsAlone =
    "all-cpus exclude-perf off-cpu per-thread switch-output";

// perf takes any start of a long option that fits no other. Empty if `typed` starts none of
// `words`.
std::string_view CompletePerfWord(std::string_view typed, std::string_view words) {
  while (!words.empty()) {
    const std::string_view word = TakeWord(words);
    if (word.starts_with(typed)) return word;
  }
  return {};
}

using PerfWord = std::vector<std::string>::const_iterator;

// Reads the option at `word`, or its cluster of letters, and steps past it and its value.
void TakePerfOption(PerfWord& word, PerfWord end, std::vector<PerfOption>& options) {
  std::string_view text = *word++;
  const auto next_word = [&] {
    return word != end ? std::string_view(*word++) : std::string_view();
  };
  if (text.starts_with("--")) {
    text.remove_prefix(2);
    const size_t equals = text.find('=');
    const std::string_view typed = text.substr(0, equals);
    const std::string_view alone = CompletePerfWord(typed, kPerfWordsAlone);
    PerfOption option{alone.empty() ? CompletePerfWord(typed, kPerfWordsWithValue) : alone, {}};
    if (equals != std::string_view::npos) {
      option.value = text.substr(equals + 1);
    } else if (alone.empty() && !option.name.empty()) {
      option.value = next_word();
    }
    options.push_back(option);
    return;
  }
  for (size_t i = 1; i < text.size(); ++i) {
    options.push_back({text.substr(i, 1), {}});
    // The values of these are optional.
    if (std::string_view("ISz").find(text[i]) != std::string_view::npos) return;
    if (kPerfLettersWithValue.find(text[i]) == std::string_view::npos) continue;
    options.back().value = i + 1 < text.size() ? text.substr(i + 1) : next_word();
    return;
  }
}

void AddPerfFilter(std::string_view filter, Scope& scope) {
  if (!scope.filter) {
    scope.filter = filter;
  } else if (scope.filter->find(filter) == std::string::npos) {
    scope.filter->append("; ").append(filter);
  }
}

}  // namespace

PerfCommandLine ParsePerfCommandLine(const std::vector<std::string>& words) {
  PerfCommandLine line;
  Scope& scope = line.scope;
  const auto record = std::find(words.begin(), words.end(), "record");
  if (record == words.end() || words.front().find("simpleperf") != std::string::npos) return line;

  std::vector<PerfOption> options;
  auto word = record + 1;
  while (word != words.end() && word->starts_with('-') && *word != "--") {
    TakePerfOption(word, words.end(), options);
  }
  if (word != words.end() && *word == "--") ++word;
  scope.command.assign(word, words.end());

  // `perf kmem record` and `perf sched record` add -a themselves.
  bool all_cpus = std::any_of(words.begin(), record, [](const std::string& each) {
    return each == "kmem" || each == "sched";
  });
  bool some_tasks = false;
  for (const auto& [name, value] : options) {
    if (name == "a" || name == "all-cpus") {
      all_cpus = true;
    } else if (name == "C" || name == "cpu") {
      all_cpus = true;
      scope.cpus = ParseCpuList(value).value_or(std::vector<uint32_t>{});
    } else if (name == "p" || name == "pid" || name == "t" || name == "tid") {
      some_tasks = true;
      for (const std::string_view text : Split(value, ',')) {
        if (const auto pid = ParseDecimal(text)) scope.pids.push_back(static_cast<int32_t>(*pid));
      }
    } else if (name == "u" || name == "uid" || name == "G" || name == "cgroup") {
      some_tasks = true;
    } else if (name == "filter") {
      AddPerfFilter(value, scope);
    } else if (name == "exclude-perf") {
      AddPerfFilter("common_pid != perf's", scope);
    } else if (name == "per-thread") {
      line.per_thread = true;
    } else if (name == "switch-output" || name == "switch-output-event") {
      line.switches_output = true;
    } else if (name == "D" || name == "delay") {
      line.pauses = value.find(',') != std::string_view::npos;
    }
  }
  scope.system_wide = !some_tasks && (all_cpus || scope.command.empty());
  return line;
}

}  // namespace kmem
