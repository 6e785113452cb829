#pragma once

#include <string>

#include "kmem/cli/common/command.h"

namespace kmem {

// Both are made from the registered commands and their options, so they cannot go out of date.
// The build asks for them with --help-man and --help-completion.
std::string ManPage(const ProgramInfo& program);
std::string BashCompletion(const ProgramInfo& program);

}  // namespace kmem
