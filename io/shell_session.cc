#include "kmem/io/shell_session.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "kmem/format/text.h"

namespace kmem {
namespace {

// What was typed, if the line starts like "root@board:~#", "[me@box tmp]$", "/ #" or "$". A "#"
// alone may also start a comment.
std::optional<std::string_view> CommandAfterPrompt(std::string_view line) {
  constexpr int kMostWords = 3;
  bool names_place = false;
  for (int words = 0; words < kMostWords; ++words) {
    const std::string_view word = TakeWord(line);
    if (word.empty()) break;
    names_place = names_place || word.find_first_of("@~/\\") != std::string_view::npos;
    const bool sign = std::string_view("#$%>").find(word.back()) != std::string_view::npos;
    const bool shell = word.size() == 1 || word.find("sh-") != std::string_view::npos;
    if (word.starts_with("#") && words == 0) return std::nullopt;
    if (sign && (names_place || (words == 0 && shell && word != ">"))) return Trim(line);
    // A rule such as "file:fs/*" may have a comment after it, and Android has "board:/data #".
    const size_t colon = word.find(':');
    if (colon != word.npos && word.find('@') == word.npos &&
        word.find_first_of("/~\\") != colon + 1) {
      break;
    }
  }
  return std::nullopt;
}

bool PrintsFile(std::string_view command) { return command.find("cat ") != std::string_view::npos; }

}  // namespace

void BlankShellSession(std::string& text) {
  const auto blank = [&text](const char* from, const char* to) {
    std::replace_if(
        text.begin() + (from - text.data()), text.begin() + (to - text.data()),
        [](char c) { return c != '\n' && c != '\r'; }, ' ');
  };
  constexpr size_t kLongestGreeting = 4096;
  bool first = true;
  LineReader lines(text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const bool root = line->starts_with("# cat /") || *line == "# exit";
    const std::optional<std::string_view> command =
        root ? line->substr(2) : CommandAfterPrompt(*line);
    if (!command) continue;
    const bool greeted = first && !root && PrintsFile(*command) &&
                         static_cast<size_t>(line->data() - text.data()) <= kLongestGreeting;
    const bool leaves = !first && (*command == "exit" || *command == "logout") &&
                        static_cast<size_t>(text.data() + text.size() - line->data()) <= 256;
    blank(greeted ? text.data() : line->data(),
          leaves ? text.data() + text.size() : line->data() + line->size());
    first = false;
  }
}

}  // namespace kmem
