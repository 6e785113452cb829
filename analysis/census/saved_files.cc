#include "kmem/analysis/census/saved_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "kmem/analysis/census/pasted_lines.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/analysis/census/text_sorter.h"
#include "kmem/format/member.h"
#include "kmem/format/text.h"
#include "kmem/io/bundle.h"
#include "kmem/reader/tar_index.h"

namespace kmem {
namespace {

constexpr uint64_t kKernelFileSniffBytes = uint64_t{64} << 10;

// A copy of a system has thousands of files, and its logs hold older copies of the kernel's.
bool IsInSystemFolder(std::string_view path) {
  constexpr auto kFolders = std::to_array<std::string_view>(
      {"proc", "sys", "dev", "etc", "usr", "var", "run", "boot", "lib", "FS"});
  const std::vector<std::string_view> parts = Split(path, '/');
  return std::any_of(parts.begin(), parts.end() - 1, [&](std::string_view folder) {
    return IsListed(folder, kFolders) || folder.starts_with("sos_");
  });
}

void VisitIfKernelFile(const BundleMember& member, const SavedFileVisitor& visit,
                       std::vector<Notice>& notices) {
  const std::string_view name = KernelFileNameIn(member.path);
  if (name.starts_with("free_")) return;
  if (name.empty() && (member.is_live || IsInSystemFolder(member.path))) return;
  std::optional<Input> input;
  try {
    input = member.open();
  } catch (const Error& error) {
    if (!name.empty()) notices.push_back({"unreadable_file", error.what()});
    return;
  }
  if (!TextSorter().Add(input->file,
                        IsBugReport(input->file) ? UINT64_MAX : kKernelFileSniffBytes)) {
    return;
  }
  if (input->damage) notices.push_back(*input->damage);
  visit(input->file);
}

}  // namespace

bool HoldsKernelFiles(const InputFile& file) {
  return TextSorter().Add(file, kKernelFileSniffBytes) ||
         (file.size() > kKernelFileSniffBytes && TextSorter().Add(file));
}

bool StartsWithKernelFiles(const InputFile& file) {
  const std::string start = file.Read(0, kKernelFileSniffBytes);
  for (const char* mark : {"# tracer: ", " ptr=", " pfn="}) {
    if (start.find(mark) != std::string::npos) return false;
  }
  return TextSorter().Add(file, kKernelFileSniffBytes);
}

bool IsBugReport(const InputFile& file) {
  return file.Read(0, 1024).find("== dumpstate: ") != std::string::npos;
}

bool IsFolderOrZip(const std::string& path) {
  struct stat status {};
  if (path == "-" || stat(path.c_str(), &status) != 0) return false;
  if (!S_ISREG(status.st_mode)) return S_ISDIR(status.st_mode);
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return fd && status.st_size > 0 && InputFile(std::move(fd), path).Read(0, 4) == "PK\x03\x04";
}

bool IsForeignTar(const InputFile& file) {
  const auto is_member = [](std::string_view path) {
    const std::optional<MemberName> name = MemberName::Parse(path);
    return name && name->kind != MemberKind::kUnknown;
  };
  const std::string first = file.Read(0, 100);
  if (FindTarHeader(file, 0, 1) != 0 || is_member(first.substr(0, first.find('\0')))) return false;
  // A capture that was repacked may start with a folder, or with another file.
  const std::vector<TarEntry> entries = IndexTar(file);
  return !entries.empty() &&
         std::none_of(entries.begin(), entries.end(),
                      [&](const TarEntry& each) { return is_member(each.name); });
}

void ForEachKernelFileIn(const std::string& folder_or_zip, const SavedFileVisitor& visit,
                         std::vector<Notice>& notices) {
  UniqueFd fd(open(folder_or_zip.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!fd || fstat(fd.get(), &status) != 0)
    throw SystemError(folder_or_zip, errno, "check the path");
  if (!S_ISDIR(status.st_mode)) {
    ForEachKernelFileIn(InputFile(std::move(fd), folder_or_zip), visit, notices);
    return;
  }
  ForEachFileInFolder(folder_or_zip,
                      [&](const BundleMember& each) { VisitIfKernelFile(each, visit, notices); });
}

void ForEachKernelFileIn(const InputFile& archive, const SavedFileVisitor& visit,
                         std::vector<Notice>& notices) {
  const std::optional<Notice> damage = ForEachFileInArchive(
      archive, [&](const BundleMember& each) { VisitIfKernelFile(each, visit, notices); });
  if (damage) notices.push_back(*damage);
}

}  // namespace kmem
