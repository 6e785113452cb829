#include "kmem/format/version.h"

namespace kmem {

std::string_view Version() { return KMEM_VERSION; }

}  // namespace kmem
