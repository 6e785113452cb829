#pragma once

#include <string_view>

namespace kmem {

// A line without what a forum, a mail or `cat -n` put at its ends: "<pre>", "[code]", backquotes,
// a spelled-out "^M", or its number. The kernel prints none of these there.
std::string_view WithoutPasteMarks(std::string_view line);

}  // namespace kmem
