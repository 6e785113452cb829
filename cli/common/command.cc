#include "kmem/cli/common/command.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <new>

#include "kmem/cli/common/help.h"
#include "kmem/cli/common/manual.h"
#include "kmem/cli/render/escape.h"
#include "kmem/format/error.h"
#include "kmem/format/text.h"
#include "kmem/format/version.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

struct ProgramState {
  const char* name = "kmem";
  const char* command = "";
  std::vector<RegisteredCommand> commands;
  std::vector<std::string> arguments;
};

// Commands register before main, in no fixed order, so this cannot be a plain global.
ProgramState& ThisProgram() {
  static ProgramState state;
  return state;
}

const RegisteredCommand* FindCommand(std::string_view name) {
  for (const RegisteredCommand& command : Commands()) {
    if (command.info.name == name) return &command;
  }
  return nullptr;
}

// Whether, to this command, the word after `word` is its value.
bool TakesNextWord(const RegisteredCommand& command, std::string_view word) {
  Options options;
  const std::unique_ptr<Command> instance = command.make();
  instance->Declare(options);
  return std::any_of(options.all().begin(), options.all().end(), [&](const Option& option) {
    const std::vector<std::string_view> names = Split(option.names, ',');
    return !option.value.empty() && std::count(names.begin(), names.end(), word) != 0;
  });
}

// Removes the command's name from `words`. It may stand anywhere among the options.
const RegisteredCommand* TakeCommand(std::vector<std::string>& words) {
  for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
    const RegisteredCommand* command = FindCommand(*word);
    if (command != nullptr && (word == words.begin() || !TakesNextWord(*command, word[-1]))) {
      words.erase(word);
      return command;
    }
  }
  return nullptr;
}

int PrintAndSucceed(const std::string& text) {
  WriteAll(STDOUT_FILENO, text, "standard output");
  return kExitDone;
}

int PrintVersion(const ProgramInfo& program) {
  return PrintAndSucceed(
      fmt::format("{} {} (capture format {})\n", program.name, Version(), kFormatVersion));
}

// One run of the program. It keeps what the message of a failure needs.
class Invocation {
 public:
  explicit Invocation(const ProgramInfo& program) : program_(program) {}

  int Run(std::vector<std::string> words) {
    const bool asks_help = !words.empty() && words.front() == "help";
    if (asks_help) words.front() = "--help";
    const RegisteredCommand* named = TakeCommand(words);
    const auto has = [&](std::string_view word) {
      return std::count(words.begin(), words.end(), word) != 0;
    };
    if (named == nullptr && (has("--help") || has("-h"))) {
      return PrintAndSucceed(ProgramHelp(program_));
    }
    if (named == nullptr && has("--version")) return PrintVersion(program_);
    if (named == nullptr && has("--help-man")) return PrintAndSucceed(ManPage(program_));
    if (named == nullptr && has("--help-completion")) {
      return PrintAndSucceed(BashCompletion(program_));
    }
    if (named != nullptr) return RunCommand(*named, words, true);
    if (program_.default_command != nullptr) {
      return RunCommand(*FindCommand(program_.default_command), words, false);
    }
    throw UsageError(words.empty() ? "no command was given"
                                   : fmt::format("unknown command \"{}\"", words.front()));
  }

  std::string HelpCommand() const {
    return fmt::format("{}{} --help", program_.name, command_word_);
  }
  int failure_code() const { return command_ ? command_->failure_code() : kExitFailed; }

 private:
  int RunCommand(const RegisteredCommand& registered, const std::vector<std::string>& words,
                 bool named) {
    if (named) command_word_ = std::string(" ") + registered.info.name;
    ThisProgram().command = registered.info.name;
    command_ = registered.make();
    Options options;
    command_->Declare(options);
    bool help = false;
    bool version = false;
    options.Group("Help");
    options.Flag("-h,--help", "Show this text", help);
    options.Flag("--version", "Show the release", version);
    const std::vector<std::string> operands =
        ParseOptions(options, words, registered.info.takes_command_line);
    if (help) return PrintAndSucceed(CommandHelp(program_, registered.info, options));
    return version ? PrintVersion(program_) : command_->Run(operands);
  }

  const ProgramInfo& program_;
  std::string command_word_;
  std::unique_ptr<Command> command_;
};

}  // namespace

const std::vector<RegisteredCommand>& Commands() { return ThisProgram().commands; }

bool AddCommand(const RegisteredCommand& command) noexcept {
  std::vector<RegisteredCommand>& commands = ThisProgram().commands;
  const auto place = [](const RegisteredCommand& one) {
    return std::pair(one.info.rank, std::string_view(one.info.name));
  };
  commands.insert(
      std::partition_point(commands.begin(), commands.end(),
                           [&](const auto& one) { return place(one) < place(command); }),
      command);
  return true;
}

int RunProgram(const ProgramInfo& program, int argc, char** argv) {
  ThisProgram().name = program.name;
  ThisProgram().arguments.assign(argv, argv + argc);
  // A file size limit is a write error to report. Unlike SIG_IGN, a handler does not outlive exec.
  std::signal(SIGXFSZ, [](int /*number*/) {});
  Invocation invocation(program);
  try {
    return invocation.Run({argv + std::min(argc, 1), argv + argc});
  } catch (const UsageError& error) {
    PrintDiagnostic(fmt::format("{}; see `{}`", error.what(), invocation.HelpCommand()));
    return kExitUsage;
  } catch (const Error& error) {
    PrintDiagnostic(error.what());
  } catch (const std::bad_alloc&) {
    PrintDiagnostic("out of memory; allow more, or narrow the work with --time or a filter");
  } catch (const std::exception& error) {
    PrintDiagnostic(fmt::format("internal error: {}; please report it", error.what()));
  }
  return invocation.failure_code();
}

std::string_view RunningCommandName() { return ThisProgram().command; }

const std::vector<std::string>& ProgramArguments() { return ThisProgram().arguments; }

void PrintDiagnostic(const std::string& message) {
  const std::string line = fmt::format("{}: {}\n", ThisProgram().name, EscapeForTerminal(message));
  // There is nowhere left to report that standard error cannot be written.
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

}  // namespace kmem
