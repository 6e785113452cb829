#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/cli/common/options.h"

namespace kmem {

inline constexpr int kExitDone = 0;
inline constexpr int kExitFailed = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitDamaged = 3;
inline constexpr int kExitOverThreshold = 4;
inline constexpr int kExitRecorderFailed = 125;

// A command of kmem-archive, or a view of kmem-report.
class Command {
 public:
  virtual ~Command() = default;

  virtual void Declare(Options& options) = 0;
  // Returns the exit code. An Error that it throws is printed as one line.
  virtual int Run(const std::vector<std::string>& operands) = 0;
  // The exit code for an Error other than a UsageError.
  virtual int failure_code() const { return kExitFailed; }
};

struct CommandInfo {
  const char* name;
  int rank;                         // Its place in --help.
  const char* operands;             // "FILE..."
  const char* summary;              // One line.
  const char* examples;             // Whole command lines, one a line.
  bool takes_command_line = false;  // Options end at the first operand.
};

struct RegisteredCommand {
  CommandInfo info;
  std::unique_ptr<Command> (*make)();
};

// The commands of this program, by rank.
const std::vector<RegisteredCommand>& Commands();
bool AddCommand(const RegisteredCommand& command) noexcept;

// Each command's file has: const bool kLeaksRegistered = Register<LeaksCommand>({"leaks", ...});
template <typename T>
bool Register(const CommandInfo& info) noexcept {
  return AddCommand({info, []() -> std::unique_ptr<Command> { return std::make_unique<T>(); }});
}

struct ProgramInfo {
  const char* name;
  const char* summary;
  const char* default_command;  // Or null.
};

// The whole of main: finds the command, parses, runs, and turns errors into exit codes.
int RunProgram(const ProgramInfo& program, int argc, char** argv);

// The name of the command that is running; empty outside RunProgram.
std::string_view RunningCommandName();

// The command line as it was typed.
const std::vector<std::string>& ProgramArguments();

// Prints "PROGRAM: message" on standard error, with control characters made harmless.
void PrintDiagnostic(const std::string& message);

}  // namespace kmem
