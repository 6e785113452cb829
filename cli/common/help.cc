#include "kmem/cli/common/help.h"

#include <fmt/core.h>

#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kHelpWidth = 80;

// A term, and its explanation wrapped in a column beside it.
std::string HelpEntry(std::string_view term, size_t column, std::string_view explanation) {
  std::string text;
  std::string line = fmt::format("  {} ", term);
  for (bool first = true;; first = false) {
    const std::string_view word = TakeWord(explanation);
    if (word.empty()) return text + line + "\n";
    if (first ? line.size() >= column : line.size() + 1 + word.size() > kHelpWidth) {
      text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
      line.clear();
    }
    line.resize(std::max(line.size() + 1, column), ' ');
    line += word;
  }
}

std::string IndentedExamples(std::string_view examples, size_t most) {
  std::string text;
  LineReader lines(examples);
  for (auto line = lines.Next(); line && most-- > 0; line = lines.Next()) {
    text += fmt::format("  {}\n", *line);
  }
  return text;
}

}  // namespace

std::string ProgramHelp(const ProgramInfo& program) {
  const bool views = program.default_command != nullptr;
  const char* word = views ? "VIEW" : "COMMAND";
  std::string text =
      fmt::format("{}.\n\nUsage: {} {} [OPTION...]{}\n\n{}:\n", program.summary, program.name,
                  views ? "[VIEW]" : word, views ? " [FILE...]" : "", views ? "Views" : "Commands");
  std::string examples;
  constexpr size_t kCommandsWithExamples = 5;
  size_t listed = 0;
  for (const RegisteredCommand& command : Commands()) {
    text += HelpEntry(command.info.name, 14, command.info.summary);
    if (listed++ < kCommandsWithExamples) examples += IndentedExamples(command.info.examples, 1);
  }
  return text +
         fmt::format(
             "\nExamples:\n{0}\n`{1} {2} --help` lists the options; `{1} --version` the release.\n",
             examples, program.name, word);
}

std::string CommandHelp(const ProgramInfo& program, const CommandInfo& command,
                        const Options& options) {
  std::string text = fmt::format("{}.\n\nUsage: {} {} [OPTION...] {}\n", command.summary,
                                 program.name, command.name, command.operands);
  const std::string* group = nullptr;
  for (const Option& option : options.all()) {
    if (group == nullptr || *group != option.group) text += fmt::format("\n{}:\n", option.group);
    group = &option.group;
    std::string term;
    for (const std::string_view name : Split(option.names, ',')) {
      term += fmt::format("{}{}", term.empty() ? "" : ", ", name);
    }
    text += HelpEntry(option.value.empty() ? term : term + " " + option.value, 28, option.help);
  }
  return text + "\nExamples:\n" + IndentedExamples(command.examples, SIZE_MAX);
}

}  // namespace kmem
