#include "kmem/io/shell_session.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "kmem/format/text.h"

namespace kmem {
namespace {

// "me@box", "/tmp", "~", "board:/data" or "C:\logs", but no rule like "task:irq/*".
bool NamesShellPlace(std::string_view word) {
  if (word.find('@') < word.find(':')) return true;
  const std::string_view path = word.substr(word.find(':') + 1);
  return path.find_first_of("/~\\") == 0;
}

// What was typed, if the line starts like "root@board:~#", "[me@box tmp]$", "/ #" or "$".
std::optional<std::string_view> CommandAfterPrompt(std::string_view line) {
  constexpr int kMostWords = 3;
  if (line.front() == '#') return std::nullopt;
  bool names_place = false;
  for (int words = 0; words < kMostWords; ++words) {
    const std::string_view word = TakeWord(line);
    if (word.empty() || word.ends_with(':')) break;
    names_place = names_place || NamesShellPlace(word);
    const bool sign = std::string_view("#$%>").find(word.back()) != std::string_view::npos;
    const bool shell = word == "$" || word == "%" || word.find("sh-") != std::string_view::npos;
    if (sign && (names_place || (words == 0 && shell))) return Trim(line);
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
    // Root's bare prompt looks like a comment, above which nothing may go.
    const bool root = *line == "#" || *line == "# exit" || line->starts_with("# cat ");
    const std::optional<std::string_view> command =
        root ? Trim(line->substr(1)) : CommandAfterPrompt(*line);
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
