#include "kmem/cli/export/sql_table.h"

#include <algorithm>
#include <string>

#include "kmem/cli/render/utf8.h"

namespace kmem {

void AddSqlText(SqlRows& rows, std::string_view text) {
  const auto is_plain = [](unsigned char byte) { return byte != 0 && byte < 0x80; };
  if (std::all_of(text.begin(), text.end(), is_plain)) return rows.AddText(text);
  std::string valid;
  while (!text.empty()) {
    const Utf8Character character = FirstCharacter(text);
    // SQLite's functions would take a NUL for the end.
    valid += character.code.value_or(0) != 0 ? text.substr(0, character.bytes) : "\xef\xbf\xbd";
    text.remove_prefix(character.bytes);
  }
  rows.AddText(valid);
}

}  // namespace kmem
