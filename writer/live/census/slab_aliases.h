#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kmem {

// The text of the snapshot file `slab_aliases`. Gives nothing and leaves errno set if the kernel
// has no /sys/kernel/slab below `root`.
std::optional<std::string> ReadSlabAliases(std::string_view slabinfo, const std::string& root);

}  // namespace kmem
