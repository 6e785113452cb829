#pragma once

#include <functional>
#include <optional>
#include <string>

#include "kmem/format/error.h"
#include "kmem/io/input.h"

// The regular files of a folder, a tar or a zip. Links are not followed, and nothing is unpacked
// but into temporary files with no name.
namespace kmem {

struct BundleMember {
  std::string path;      // Below the bundle.
  bool is_live = false;  // In /proc or its like, where reading a file may block or never end.
  // As OpenInput would, under the name "BUNDLE/PATH". It works only during the visit, and once.
  std::function<Input()> open;
};
using BundleVisitor = std::function<void(const BundleMember& member)>;

// In the order of their names, with numbers by value.
void ForEachFileInFolder(const std::string& folder, const BundleVisitor& visit);

// In the order in which they are stored. Returns a notice if the archive is cut or damaged.
std::optional<Notice> ForEachFileInArchive(const InputFile& file, const BundleVisitor& visit);

}  // namespace kmem
