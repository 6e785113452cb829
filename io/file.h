#pragma once

#include <fcntl.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/io/unique_fd.h"

namespace kmem {

// The whole of a file that need not state its size, as in /proc. The first throws Error, and the
// second gives nothing and leaves errno set.
std::string ReadFile(const std::string& path);
std::optional<std::string> TryReadFile(const std::string& path);

// The sorted names in a directory, but "." and "..". Gives nothing and leaves errno set if it
// cannot be opened. A relative `path` starts at the directory `base`.
std::optional<std::vector<std::string>> TryListDirectory(const std::string& path,
                                                         int base = AT_FDCWD);

// Throws Error, naming `name`, unless all of `bytes` went out.
void WriteAll(int fd, std::string_view bytes, const std::string& name);

// A file with no name in $TMPDIR or /tmp, or in memory where neither can be written.
UniqueFd MakeTemporaryFile();
// What messages call such a file when it holds a copy of `name`.
std::string TemporaryCopyName(const std::string& name);

}  // namespace kmem
