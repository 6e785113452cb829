#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "kmem/writer/decode/c_expression.h"

namespace kmem {

// The little that a recording needs of the kernel's type information.
struct KernelTypes {
  std::optional<uint64_t> struct_page_size;
  // Enumerators that flag tables may leave unresolved: those whose name holds "GFP_".
  std::map<std::string, uint64_t, std::less<>> enumerators;
};

// Reads BTF of either byte order as a stream, in a few hundred KiB of memory. A file that is
// missing, or is not sound BTF, gives nothing.
KernelTypes ReadKernelTypes(const std::string& path = "/sys/kernel/btf/vmlinux");

// Reads the running kernel's BTF, which is large, only when first asked for a name.
EnumLookup RunningKernelEnums();

}  // namespace kmem
