#include "kmem/format/error.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace kmem {

Error SystemError(std::string_view what, int error_number, std::string_view remedy) {
  return Error{fmt::format("{}: {}{}{}", what, std::strerror(error_number),
                           remedy.empty() ? "" : "; ", remedy)};
}

bool AddNotice(std::vector<Notice>& notices, const Notice& notice) {
  if (std::find(notices.begin(), notices.end(), notice) != notices.end()) return false;
  notices.push_back(notice);
  return true;
}

}  // namespace kmem
