#include "kmem/io/utf16.h"

namespace kmem {

std::optional<ByteOrder> Utf16Order(std::string_view text) {
  if (text.starts_with("\xff\xfe")) return ByteOrder::kLittle;
  if (text.starts_with("\xfe\xff")) return ByteOrder::kBig;
  return std::nullopt;
}

std::string Utf16ToUtf8(std::string_view bytes, ByteOrder order) {
  std::string text;
  const auto put = [&](uint32_t byte) { text.push_back(static_cast<char>(byte)); };
  for (ByteCursor in(bytes, "the text", order); in.remaining() >= 2;) {
    uint32_t code = in.U16();
    if (code >> 10 == 0x36 && in.remaining() >= 2) {
      code = 0x10000 + ((code & 0x3ff) << 10) + (in.U16() & 0x3ffU);
    }
    const int more = static_cast<int>(code >= 0x80) + static_cast<int>(code >= 0x800) +
                     static_cast<int>(code >= 0x10000);
    put(more == 0 ? code : (0xff80U >> more) | code >> (6 * more));
    for (int i = more - 1; i >= 0; --i) put(0x80 | ((code >> (6 * i)) & 0x3f));
  }
  return text;
}

}  // namespace kmem
