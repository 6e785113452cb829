#include "kmem/analysis/census/paste_marks.h"

#include <array>

#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr auto kOpeningMarks = std::to_array<std::string_view>({"<pre>", "<code>", "[code]", "`"});
constexpr auto kClosingMarks =
    std::to_array<std::string_view>({"</pre>", "</code>", "[/code]", "`", "<br>", "^M"});

// The first and last bytes spare most lines of a large file the comparisons.
size_t OpeningMarkLength(std::string_view line) {
  if (line.size() < 2 || (line[0] != '`' && line[1] != 'p' && line[1] != 'c')) return 0;
  for (const std::string_view mark : kOpeningMarks) {
    if (line.starts_with(mark)) return mark.size();
  }
  return 0;
}

size_t ClosingMarkLength(std::string_view line) {
  const char last = line.empty() ? '\0' : line.back();
  if (last != '>' && last != ']' && last != '`' && last != 'M') return 0;
  for (const std::string_view mark : kClosingMarks) {
    if (line.ends_with(mark)) return mark.size();
  }
  return 0;
}

}  // namespace

std::string_view WithoutPasteMarks(std::string_view line) {
  constexpr size_t kNumberWidth = 6;
  if (line.size() > kNumberWidth && line[kNumberWidth] == '\t' && line[0] == ' ' &&
      ParseDecimal(Trim(line.substr(0, kNumberWidth)))) {
    line.remove_prefix(kNumberWidth + 1);
  }
  // A fence on a line of its own may name a language, which would pass for text.
  if (line.starts_with("```") && line.find(' ') == std::string_view::npos) return line;
  while (const size_t length = OpeningMarkLength(line)) line.remove_prefix(length);
  while (const size_t length = ClosingMarkLength(line)) line.remove_suffix(length);
  return line;
}

}  // namespace kmem
