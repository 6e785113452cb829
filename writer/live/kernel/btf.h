#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

struct StructLayout {
  uint32_t bytes = 0;
  // In bytes, with those of its nameless members. A bit field has that of its first bit's byte.
  std::map<std::string, uint32_t, std::less<>> offsets;
};
using StructLayouts = std::map<std::string, StructLayout, std::less<>>;

// The structs of those names in the BTF that starts at `offset`; none if that is not sound.
StructLayouts ReadStructLayouts(int fd, uint64_t offset,
                                const std::vector<std::string_view>& names);

// Reads the running kernel's BTF, which is large, only when first asked for a name.
EnumLookup RunningKernelEnums();

}  // namespace kmem
