#pragma once

#include <string>

#include "kmem/cli/common/command.h"

namespace kmem {

// The text of --help.
std::string ProgramHelp(const ProgramInfo& program);
std::string CommandHelp(const ProgramInfo& program, const CommandInfo& command,
                        const Options& options);

}  // namespace kmem
