#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "kmem/format/history_record.h"
#include "kmem/io/input_file.h"

// Ways to reach the file behind a mapping of a process on this machine.
namespace kmem {

struct MappedFile {
  InputFile file;
  struct stat status {};
  bool through_process = false;  // The kernel itself vouches that it is the mapped one.
};

// Through the process, which finds even a deleted file, or else by its path below the process's
// root, ours and each of `more_roots`. A file with another inode than the mapping's is passed over.
// `root_used` is set to the one of `more_roots` that had it.
std::optional<MappedFile> OpenMappedFile(const Mapping& mapping,
                                         const std::vector<std::string>& more_roots,
                                         std::string* root_used = nullptr);

// Where the path of a process that has gone may still lead: the distinct roots of the processes
// that are left, such as the first of its container, and the mount points of `device`.
std::vector<std::string> OtherRoots(uint64_t device);

// The vDSO that `mapping` maps, and this process's own. Empty if it cannot be read.
std::string ReadVdso(const Mapping& mapping);
std::string OwnVdso();

}  // namespace kmem
