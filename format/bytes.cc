#include "kmem/format/bytes.h"

#include "kmem/format/error.h"

namespace kmem {

void ByteCursor::Fail(const char* what, const char* problem) {
  throw Error(std::string(what) + " " + problem);
}

std::pair<uint64_t, const char*> ByteCursor::LongVarint(const char* at, const char* end,
                                                        const char* what) {
  uint64_t value = 0;
  for (unsigned shift = 0; at != end; shift += 7) {
    const uint64_t byte = static_cast<uint8_t>(*at++);
    if (shift == 63 && byte > 1) Fail(what, "holds a number wider than 64 bits");
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return {value, at};
  }
  Fail(what, "ends too soon");
}

}  // namespace kmem
