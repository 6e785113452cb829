#pragma once

#include <string>

namespace kmem {

// Blanks what a terminal's log has around a file that was printed in it: each prompt with its
// command, a greeting above the `cat`, and a farewell below. Lines keep their numbers.
void BlankShellSession(std::string& text);

}  // namespace kmem
