#pragma once

#include <string>
#include <string_view>

// Names come from other people's machines. These keep them mere text in each kind of output.
namespace kmem {

// Control characters, direction overrides and invalid UTF-8 become visible escapes such as \x1b.
std::string EscapeForTerminal(std::string_view text);

// With its quotes. Invalid UTF-8 becomes U+FFFD.
void AppendJsonString(std::string& out, std::string_view text);

// Quoted where needed, and never taken for a formula by a spreadsheet.
void AppendCsvText(std::string& out, std::string_view text);

}  // namespace kmem
