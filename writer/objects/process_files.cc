#include "kmem/writer/objects/process_files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <link.h>
#include <linux/magic.h>
#include <sys/auxv.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <memory>
#include <set>

#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/symbolizer/elf/binary_finder.h"

namespace kmem {
namespace {

bool IsMappedInode(const MappedFile& opened, const Mapping& mapping) {
  if (mapping.inode == 0) return true;
  if (opened.status.st_ino != mapping.inode) return false;
  const uint64_t device = uint64_t{major(opened.status.st_dev)} << 32 | minor(opened.status.st_dev);
  if (device == mapping.device || opened.through_process) return true;
  // These show stat another device than the one that the kernel maps from.
  struct statfs filesystem {};
  if (fstatfs(opened.file.fd(), &filesystem) != 0) return false;
  const auto type = static_cast<uint32_t>(filesystem.f_type);
  return type == OVERLAYFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC;
}

std::optional<MappedFile> OpenIfMapped(const std::string& path, const Mapping& mapping,
                                       bool through_process) {
  std::optional<InputFile> file = OpenRegularFile(path);
  if (!file) return std::nullopt;
  MappedFile opened{std::move(*file), {}, through_process};
  if (fstat(opened.file.fd(), &opened.status) != 0 || !IsMappedInode(opened, mapping)) {
    return std::nullopt;
  }
  return opened;
}

void AddProcessRoots(std::vector<std::string>& roots) {
  std::set<std::pair<dev_t, ino_t>> seen;
  for (const std::string& name : TryListDirectory("/proc").value_or(std::vector<std::string>{})) {
    if (!ParseDecimal(name)) continue;
    const std::string process = "/proc/" + name;
    // One root directory has other mounts below it in each namespace.
    struct stat root {};
    struct stat mounts {};
    if (stat((process + "/root").c_str(), &root) != 0) continue;
    if (stat((process + "/ns/mnt").c_str(), &mounts) != 0) mounts.st_ino = 0;
    if (seen.emplace(root.st_dev, root.st_ino ^ (mounts.st_ino << 16)).second) {
      roots.push_back(process + "/root");
    }
  }
}

void AddMountPoints(uint64_t device, std::vector<std::string>& roots) {
  const std::string numbers = fmt::format("{}:{}", device >> 32, device & UINT32_MAX);
  const std::string mounts = TryReadFile("/proc/self/mountinfo").value_or("");
  LineReader lines(mounts);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const std::vector<std::string_view> words = Split(*line, ' ');
    if (words.size() > 4 && words[2] == numbers) roots.emplace_back(words[4]);
  }
}

}  // namespace

std::optional<MappedFile> OpenMappedFile(const Mapping& mapping,
                                         const std::vector<std::string>& more_roots,
                                         std::string* root_used) {
  const std::string process = fmt::format("/proc/{}", mapping.pid);
  const std::string range =
      fmt::format("{}/map_files/{:x}-{:x}", process, mapping.start, mapping.start + mapping.length);
  if (auto opened = OpenIfMapped(range, mapping, true)) return opened;
  // map_files needs CAP_SYS_ADMIN, and the exact range, which the loader may have split since.
  if (mapping.inode != 0) {
    if (auto opened = OpenIfMapped(process + "/exe", mapping, false)) return opened;
  }
  const std::string path = WantedMapping(mapping).path;
  if (auto opened = OpenIfMapped(process + "/root" + path, mapping, false)) return opened;
  if (auto opened = OpenIfMapped(path, mapping, false)) return opened;
  for (const std::string& root : more_roots) {
    if (auto opened = OpenIfMapped(root + path, mapping, false)) {
      if (root_used != nullptr) *root_used = root;
      return opened;
    }
  }
  return std::nullopt;
}

std::vector<std::string> OtherRoots(uint64_t device) {
  std::vector<std::string> roots;
  AddProcessRoots(roots);
  AddMountPoints(device, roots);
  return roots;
}

std::string ReadVdso(const Mapping& mapping) {
  constexpr uint64_t kLargestVdsoBytes = 1 << 20;
  // There is one for each word size, and only a 64-bit process has addresses above 4 GiB.
  const bool is_wide = mapping.start > UINT32_MAX;
  if (is_wide && sizeof(void*) == 8) return OwnVdso();
  const UniqueFd memory(
      open(fmt::format("/proc/{}/mem", mapping.pid).c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes(static_cast<size_t>(std::min(mapping.length, kLargestVdsoBytes)), '\0');
  if (memory &&
      pread(memory.get(), bytes.data(), bytes.size(), static_cast<off_t>(mapping.start)) ==
          static_cast<ssize_t>(bytes.size()) &&
      bytes.starts_with(ELFMAG)) {
    return bytes;
  }
  return !is_wide && sizeof(void*) == 4 ? OwnVdso() : std::string();
}

std::string OwnVdso() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel hands over the address as a number.
  const auto* image = reinterpret_cast<const char*>(getauxval(AT_SYSINFO_EHDR));
  if (image == nullptr) return {};
  ElfW(Ehdr) header;
  std::memcpy(&header, image, sizeof header);
  // The whole file is mapped, and the section table is its last part.
  return {image, static_cast<size_t>(header.e_shoff) + size_t{header.e_shnum} * header.e_shentsize};
}

}  // namespace kmem
