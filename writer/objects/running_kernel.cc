#include "kmem/writer/objects/running_kernel.h"

#include "kmem/format/bytes.h"
#include "kmem/io/file.h"
#include "kmem/symbolizer/elf/elf_file.h"

namespace kmem {
namespace {

std::optional<std::string> BuildIdInSysfs(const std::string& path) {
  const std::optional<std::string> notes = TryReadFile(path);
  return notes ? BuildIdInNotes(*notes, kHostByteOrder) : std::nullopt;
}

}  // namespace

std::optional<std::string> RunningKernelBuildId() { return BuildIdInSysfs("/sys/kernel/notes"); }

std::optional<std::string> LoadedModuleBuildId(std::string_view module, const std::string& root) {
  if (module.find('/') != std::string_view::npos) return std::nullopt;
  return BuildIdInSysfs(root + "/sys/module/" + std::string(module) + "/notes/.note.gnu.build-id");
}

}  // namespace kmem
