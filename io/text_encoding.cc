#include "kmem/io/text_encoding.h"

#include <utf8.h>

#include <iterator>
#include <string>

#include "kmem/format/bytes.h"
#include "kmem/io/file.h"

namespace kmem {

InputFile AsUtf8(InputFile file) {
  const std::string mark = file.Read(0, 2);
  if (mark != "\xff\xfe" && mark != "\xfe\xff") return file;
  const ByteOrder order = mark == "\xff\xfe" ? ByteOrder::kLittle : ByteOrder::kBig;

  constexpr uint64_t kPieceBytes = 1 << 16;
  UniqueFd copy = MakeTemporaryFile();
  std::u16string units;
  for (uint64_t offset = 0; offset < file.size(); offset += kPieceBytes) {
    const std::string piece = file.Read(offset, kPieceBytes);
    for (ByteCursor in(piece, "the text", order); in.remaining() >= 2;) units += char16_t{in.U16()};
    // The first half of a surrogate pair waits for the next piece.
    auto end = units.end();
    while (end != units.begin() && end[-1] >> 10 == 0x36) --end;
    // Unchecked, so that a broken pair spoils one character and not the file.
    std::string text;
    utf8::unchecked::utf16to8(units.begin(), end, std::back_inserter(text));
    WriteAll(copy.get(), text, TemporaryCopyName(file.name()));
    units.erase(units.begin(), end == units.end() ? end : units.end() - 1);
  }
  return {std::move(copy), file.name()};
}

}  // namespace kmem
