#include "kmem/format/error.h"

#include <fmt/core.h>

#include <cstring>

namespace kmem {

Error SystemError(std::string_view what, int error_number, std::string_view remedy) {
  return Error{fmt::format("{}: {}{}{}", what, std::strerror(error_number),
                           remedy.empty() ? "" : "; ", remedy)};
}

}  // namespace kmem
