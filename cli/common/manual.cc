#include "kmem/cli/common/manual.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "kmem/format/text.h"
#include "kmem/format/version.h"

namespace kmem {
namespace {

// Only their descriptions may be used: the command that `apply` refers to is gone.
std::vector<Option> DescribedOptions(const RegisteredCommand& command) {
  Options options;
  command.make()->Declare(options);
  return options.all();
}

std::string Roff(std::string_view text) {
  std::string escaped = text.starts_with('.') ? "\\&" : "";
  for (const char c : text) {
    switch (c) {
      case '-':
        escaped += "\\-";
        break;
      case '\\':
        escaped += "\\e";
        break;
      case '\'':
        escaped += "\\(aq";
        break;
      case '`':
        escaped += "\\(ga";
        break;
      default:
        escaped += c;
    }
  }
  return escaped;
}

struct ManGroup {
  std::string heading;
  std::string entries;  // As roff.

  auto operator<=>(const ManGroup&) const = default;
};

std::vector<ManGroup> ManGroups(const RegisteredCommand& command) {
  std::vector<ManGroup> groups;
  for (const Option& option : DescribedOptions(command)) {
    if (groups.empty() || groups.back().heading != option.group) groups.push_back({option.group});
    std::string term;
    for (const std::string_view name : Split(option.names, ',')) {
      term += fmt::format("{}\\fB{}\\fR", term.empty() ? "" : ", ", Roff(name));
    }
    if (!option.value.empty()) term += fmt::format(" \\fI{}\\fR", Roff(option.value));
    groups.back().entries += fmt::format(".TP\n{}\n{}\n", term, Roff(option.help));
  }
  return groups;
}

// The groups that several commands have word for word, by heading. They are printed once.
std::map<std::string, std::string> SharedManGroups() {
  std::map<ManGroup, int> uses;
  std::map<std::string, std::string> shared;
  for (const RegisteredCommand& command : Commands()) {
    for (const ManGroup& group : ManGroups(command)) {
      if (++uses[group] > 1 && group.heading != "Options") {
        shared.emplace(group.heading, group.entries);
      }
    }
  }
  return shared;
}

std::string ManCommand(const ProgramInfo& program, const RegisteredCommand& command,
                       const std::map<std::string, std::string>& shared) {
  std::string text =
      fmt::format(".SS \"{} {} [OPTION...] {}\"\n{}.\n", Roff(program.name), command.info.name,
                  Roff(command.info.operands), Roff(command.info.summary));
  std::string elsewhere;
  for (const ManGroup& group : ManGroups(command)) {
    const auto found = shared.find(group.heading);
    if (found != shared.end() && found->second == group.entries) {
      elsewhere += fmt::format("{}\\fI{}\\fR", elsewhere.empty() ? "" : "; ", Roff(group.heading));
    } else {
      text += group.entries;
    }
  }
  if (!elsewhere.empty()) text += fmt::format(".PP\nShared options: {}.\n", elsewhere);
  text += ".PP\nExamples:\n.RS\n.EX\n";
  LineReader examples(command.info.examples);
  while (const auto line = examples.Next()) text += Roff(*line) + "\n";
  return text + ".EE\n.RE\n";
}

std::string ManExitStatus(bool reports) {
  const auto entry = [](int code, std::string_view meaning) {
    return fmt::format(".TP\n.B {}\n{}\n", code, Roff(meaning));
  };
  const std::string common = ".SH EXIT STATUS\n" + entry(kExitDone, "Done.") +
                             entry(kExitFailed, "Failed.") + entry(kExitUsage, "Wrong usage.");
  if (!reports) {
    return common + entry(kExitDamaged, "The input was cut or damaged; what is intact was used.") +
           entry(kExitRecorderFailed,
                 "The recorder itself failed. Otherwise record exits as its command does.");
  }
  return common +
         entry(kExitDamaged, "The file was cut or damaged or, with --strict, has lost events.") +
         entry(kExitOverThreshold, "A --fail-over threshold was passed.");
}

// How `compgen` offers the values of an option; empty if they cannot be listed.
std::string CompletionOfValue(std::string value) {
  if (value == "DIR") return "-d";
  if (value.find("FILE") != std::string::npos) return "-f";
  const bool is_choice = value.find('|') != std::string::npos &&
                         std::none_of(value.begin(), value.end(),
                                      [](unsigned char c) { return std::isupper(c) != 0; });
  std::replace(value.begin(), value.end(), '|', ' ');
  return is_choice ? fmt::format("-W '{}'", value) : "";
}

// A branch of the function's `case $command`.
std::string CompletionOfCommand(const RegisteredCommand& command) {
  std::string names;
  std::map<std::string, std::string> patterns;  // By what they offer.
  for (const Option& option : DescribedOptions(command)) {
    for (const std::string_view name : Split(option.names, ',')) {
      names += fmt::format("{} ", name);
      if (option.value.empty()) continue;
      std::string& pattern = patterns[CompletionOfValue(option.value)];
      pattern += fmt::format("{}{}", pattern.empty() ? "" : "|", name);
    }
  }
  std::string text = fmt::format("  {})\n    options='{}--help'\n    case $previous in\n",
                                 command.info.name, names);
  for (const auto& [offer, pattern] : patterns) {
    text += fmt::format("    {}) offer=({}) ;;\n", pattern, offer.empty() ? "-W ''" : offer);
  }
  return text + "    esac ;;\n";
}

// Its arguments: the program, its function, its commands, the default one, and their branches.
constexpr const char* kCompletionScript = R"(# Bash completion, from `{0} --help-completion`.
{1}() {{
  local current=$2 previous=$3 commands='{2}'
  local command='' options='--help --version' offer=() word
  # Bash splits --option=value into three words.
  [[ $previous != = ]] || previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD - 1}}"; do
    if [[ $word == -- ]]; then
      [[ $previous == -- ]] && offer=(-c) || offer=(-f)
    elif [[ ! $command && " $commands " == *" $word "* ]]; then
      command=$word
    fi
  done
  ((${{#offer[@]}})) || case ${{command:-{3}}} in
{4}  esac
  if ((${{#offer[@]}} == 0)); then
    if [[ $current == -* ]]; then offer=(-W "$options")
    elif [[ $command ]]; then offer=(-f)
    else offer=(-W "$commands"{5})
    fi
  fi
  mapfile -t COMPREPLY < <(compgen "${{offer[@]}}" -- "$current")
}}
complete -o filenames -F {1} {0}
)";

}  // namespace

std::string ManPage(const ProgramInfo& program) {
  const bool reports = program.default_command != nullptr;
  std::string title = program.name;
  for (char& c : title) c = static_cast<char>(std::toupper(c));
  std::string text = fmt::format(
      ".TH {0} 1 \"\" \"kmem\\-archive {1}\"\n.nh\n.ad l\n.SH NAME\n{2} \\- {3}\n"
      ".SH SYNOPSIS\n.B {2}\n{4} [OPTION...] [OPERAND...]\n"
      ".SH DESCRIPTION\nOptions may stand before or after the {5}. "
      "\\fB\\-\\-help\\fR lists them, and \\fB\\-\\-version\\fR shows the release.\n",
      Roff(title), Version(), Roff(program.name), Roff(program.summary),
      reports ? "[VIEW]" : "COMMAND", reports ? "view" : "command");
  if (reports) text += fmt::format("The default view is \\fB{}\\fR.\n", program.default_command);

  text += reports ? ".SH VIEWS\n" : ".SH COMMANDS\n";
  const std::map<std::string, std::string> shared = SharedManGroups();
  for (const RegisteredCommand& command : Commands()) text += ManCommand(program, command, shared);
  if (!shared.empty()) text += ".SH SHARED OPTIONS\n";
  for (const auto& [heading, entries] : shared) {
    text += fmt::format(".SS \"{}\"\n{}", Roff(heading), entries);
  }
  return text + ManExitStatus(reports) +
         fmt::format(".SH SEE ALSO\n.BR kmem\\-{} (1),\n.BR perf\\-kmem (1)\n",
                     reports ? "archive" : "report");
}

std::string BashCompletion(const ProgramInfo& program) {
  std::string names;
  std::string branches;
  for (const RegisteredCommand& command : Commands()) {
    names += fmt::format("{}{}", names.empty() ? "" : " ", command.info.name);
    branches += CompletionOfCommand(command);
  }
  std::string function = fmt::format("_{}", program.name);
  std::replace(function.begin(), function.end(), '-', '_');
  const bool has_default = program.default_command != nullptr;
  return fmt::format(kCompletionScript, program.name, function, names,
                     has_default ? program.default_command : "", branches,
                     has_default ? " -f" : "");
}

}  // namespace kmem
