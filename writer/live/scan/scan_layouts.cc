#include "kmem/writer/live/scan/scan_layouts.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>

#include "kmem/format/error.h"
#include "kmem/symbolizer/elf/elf_file.h"
#include "kmem/writer/objects/running_kernel.h"

namespace kmem {
namespace {

constexpr const char* kScanLayoutsRemedy =
    "give -k the kernel's BTF, which `pahole --btf_encode_detached FILE vmlinux` makes of its "
    "DWARF";

StructLayouts ReadScanStructs(int fd, uint64_t offset) {
  return ReadStructLayouts(
      fd, offset,
      {"page", "slab", "kmem_cache", "kmem_cache_cpu", "kmem_cache_node",
       "kmem_cache_per_node_ptrs", "slub_percpu_sheaves", "slab_sheaf", "node_barn", "vmap_area",
       "vm_struct", "vmap_node", "rb_list", "kfree_rcu_cpu", "kvfree_rcu_bulk_data",
       "napi_alloc_cache", "work_struct"});
}

}  // namespace

ScanLayouts::ScanLayouts(const std::string& file)
    : name_(file.empty() ? "/sys/kernel/btf/vmlinux" : file) {
  UniqueFd fd(open(name_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) throw SystemError(name_, errno, kScanLayoutsRemedy);
  InputFile input(std::move(fd), name_);
  if (input.Read(0, SELFMAG) == ELFMAG) {
    const ElfFile elf(std::move(input));
    if (!elf.build_id().empty() &&
        elf.build_id() != RunningKernelBuildId().value_or(elf.build_id())) {
      throw Error(name_ + ": is not the kernel that is running; give -k the vmlinux of this boot");
    }
    if (const ElfSection* section = elf.FindSection(".BTF")) {
      structs_ = ReadScanStructs(elf.file()->fd(), section->offset);
    }
  } else {
    structs_ = ReadScanStructs(input.fd(), 0);
  }
  if (structs_.empty()) throw Error(fmt::format("{}: holds no BTF; {}", name_, kScanLayoutsRemedy));
}

uint32_t ScanLayouts::Size(const char* structure) const {
  const auto found = structs_.find(structure);
  if (found != structs_.end()) return found->second.bytes;
  throw Error(fmt::format("{}: has no struct {}; the scan knows only the SLUB allocator", name_,
                          structure));
}

std::optional<uint32_t> ScanLayouts::Find(const char* structure, const char* member) const {
  const auto found = structs_.find(structure);
  if (found == structs_.end()) return std::nullopt;
  const auto offset = found->second.offsets.find(member);
  return offset != found->second.offsets.end() ? std::optional(offset->second) : std::nullopt;
}

uint32_t ScanLayouts::Offset(const char* structure, const char* member) const {
  if (const std::optional<uint32_t> offset = Find(structure, member)) return *offset;
  throw Error(fmt::format(
      "{}: has no {} in struct {}; the scan knows the SLUB allocator of Linux 5.10 to 7.2", name_,
      member, structure));
}

}  // namespace kmem
