#include "kmem/format/bytes.h"

#include "kmem/format/error.h"

namespace kmem {

void ByteCursor::Fail(const char* what, const char* problem) {
  throw Error(std::string(what) + " " + problem);
}

}  // namespace kmem
