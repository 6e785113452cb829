#include "kmem/symbolizer/elf/binary_finder.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "kmem/io/input.h"
#include "kmem/symbolizer/elf/object_id.h"

namespace kmem {
namespace {

constexpr size_t kMaxFinderNotices = 20;

void RequireDirectory(const std::string& path) {
  struct stat status {};
  if (path.empty()) return;
  if (stat(path.c_str(), &status) != 0) throw SystemError(path, errno, "check the path");
  if (!S_ISDIR(status.st_mode)) throw SystemError(path, ENOTDIR, "name a folder");
}

InputFile RequireWhole(Input input) {
  if (input.damage) throw Error(input.damage->message);
  return std::move(input.file);
}

// A recorded path must not lead out of the directory that it is looked up in.
bool StaysBelowRoot(const std::string& path) {
  return path.starts_with('/') && path.find("/../") == std::string::npos &&
         path.find('\0') == std::string::npos;
}

// The layouts of gdb, of perf's cache and of debuginfod's cache.
std::vector<std::string> BuildIdPaths(const std::string& id) {
  if (!IsBuildId(id)) return {};
  std::vector<std::string> paths;
  for (const char* top : {"/.build-id", ""}) {
    for (const char* suffix : {"", "/elf", "/vdso", ".debug", "/debug"}) {
      paths.push_back(fmt::format("{}/{}/{}{}", top, id.substr(0, 2), id.substr(2), suffix));
    }
  }
  paths.push_back(fmt::format("/{}/executable", id));
  paths.push_back(fmt::format("/{}/debuginfo", id));
  return paths;
}

std::vector<std::string> VmlinuxPaths(const std::string& release) {
  return {"/usr/lib/debug/boot/vmlinux-" + release,
          "/usr/lib/debug/lib/modules/" + release + "/vmlinux",
          "/lib/modules/" + release + "/build/vmlinux",
          "/lib/modules/" + release + "/vmlinux",
          "/boot/vmlinux-" + release,
          "/boot/vmlinux",
          "/vmlinux"};
}

// Where gdb looks for the debug file of the binary at `path`.
std::vector<std::string> DebugPaths(const std::string& path, const std::string& link) {
  const size_t slash = path.rfind('/');
  if (slash == std::string::npos) return {};
  const std::string folder = path.substr(0, slash + 1);
  const std::string name = link.empty() ? path.substr(slash + 1) + ".debug" : link;
  return {folder + name, folder + ".debug/" + name, "/usr/lib/debug" + folder + name,
          "/usr/lib/debug" + path};
}

}  // namespace

WantedBinary WantedKernel(const Target& target) {
  return {ObjectKind::kKernel, target.kernel_build_id.value_or(""), "/vmlinux"};
}

WantedBinary WantedModule(const ModuleLoad& module) {
  // perf writes "[name]" for a module whose file it did not find.
  return {ObjectKind::kModule, module.object_id, module.path.starts_with('/') ? module.path : "",
          module.name};
}

WantedBinary WantedMapping(const Mapping& mapping) {
  constexpr std::string_view kDeleted = " (deleted)";
  WantedBinary wanted{mapping.path == "[vdso]" ? ObjectKind::kVdso : ObjectKind::kUser,
                      mapping.object_id, mapping.path};
  if (wanted.path.ends_with(kDeleted)) wanted.path.resize(wanted.path.size() - kDeleted.size());
  return wanted;
}

BinaryFinder::BinaryFinder(SymbolSources sources, ThisMachine this_machine)
    : sources_(std::move(sources)), this_machine_(this_machine) {
  RequireDirectory(sources_.symfs);
  RequireDirectory(sources_.buildid_dir);
  if (sources_.vmlinux.empty()) return;
  vmlinux_ = RequireWhole(OpenInput(sources_.vmlinux));
  if (!vmlinux_->Read(0, 4).starts_with("\177ELF")) {
    throw Error(sources_.vmlinux +
                ": not an ELF file; -k needs the vmlinux of the kernel's build, not a boot image");
  }
}

FoundBinary BinaryFinder::Find(const WantedBinary& wanted, const Suits& suits) {
  if (wanted.kind == ObjectKind::kKernel && vmlinux_) {
    auto file = std::make_unique<ElfFile>(DuplicateFile(*vmlinux_));
    if (Accept(*file, wanted, true) && suits(*file)) return {std::move(file), wanted.path};
  }
  for (const Candidate& candidate : Candidates(wanted)) {
    if ((wanted.id.empty() && !candidate.trusted) || !StaysBelowRoot(candidate.path)) continue;
    std::optional<InputFile> opened = OpenRegularFile(candidate.root + candidate.path);
    if (!opened) continue;
    try {
      if (wanted.kind == ObjectKind::kModule) opened = RequireWhole(Unpack(std::move(*opened)));
      auto file = std::make_unique<ElfFile>(std::move(*opened));
      if (!suits(*file) || !Accept(*file, wanted, candidate.trusted)) continue;
      return {std::move(file),
              wanted.path.empty() && !candidate.by_id ? candidate.path : wanted.path};
    } catch (const Error& error) {
      Note({"object_refused", error.what()});
    }
  }
  return {};
}

std::vector<BinaryFinder::Candidate> BinaryFinder::Candidates(const WantedBinary& wanted) {
  std::vector<Candidate> candidates;
  const auto add_by_id = [&](const std::string& root) {
    for (std::string& path : BuildIdPaths(wanted.id)) {
      candidates.push_back({.root = root, .path = std::move(path), .by_id = true});
    }
  };
  if (!sources_.symfs.empty()) {
    AddBelowRoot(sources_.symfs, wanted, true, candidates);
    add_by_id(sources_.symfs);
    add_by_id(sources_.symfs + "/usr/lib/debug");
  }
  if (!sources_.buildid_dir.empty()) add_by_id(sources_.buildid_dir);
  if (this_machine_ == ThisMachine::kIgnored) return candidates;

  const bool is_module = wanted.kind == ObjectKind::kModule;
  AddBelowRoot("", wanted, is_module && this_machine_ == ThisMachine::kIsTarget, candidates);
  // A module under development is loaded from where it was built.
  if (is_module) candidates.push_back({.root = ".", .path = "/" + wanted.module + ".ko"});
  add_by_id("/usr/lib/debug");
  if (const char* home = std::getenv("HOME")) add_by_id(std::string(home) + "/.debug");
  return candidates;
}

void BinaryFinder::AddBelowRoot(const std::string& root, const WantedBinary& wanted, bool trusted,
                                std::vector<Candidate>& candidates) {
  if (wanted.id.empty() && !trusted) return;
  std::vector<std::string> paths = {wanted.path};
  if (wanted.kind == ObjectKind::kKernel) paths = VmlinuxPaths(release_);
  if (wanted.kind == ObjectKind::kModule) paths = ModulePaths(root, wanted);
  for (const std::string& path : paths) candidates.push_back({root, path, trusted});
  if (wanted.kind == ObjectKind::kKernel) return;
  for (const std::string& path : paths) {
    for (std::string& debug :
         DebugPaths(std::string(UncompressedModulePath(path)), wanted.debug_link)) {
      candidates.push_back({.root = root, .path = std::move(debug), .by_id = true});
    }
  }
}

std::vector<std::string> BinaryFinder::ModulePaths(const std::string& root,
                                                   const WantedBinary& wanted) {
  std::vector<std::string> paths;
  const std::string plain(UncompressedModulePath(wanted.path));
  for (const char* suffix : {"", ".gz", ".xz", ".zst"}) {
    if (!plain.empty()) paths.push_back(plain + suffix);
  }
  const std::string tree = "/lib/modules/" + release_;
  if (!release_.empty() && StaysBelowRoot(tree + "/")) {
    const auto [listed, is_new] = module_trees_.try_emplace(root + tree);
    if (is_new) listed->second = ListModuleFiles(root + tree);
    if (const auto named = listed->second.find(wanted.module); named != listed->second.end()) {
      for (const std::string& below : named->second) paths.push_back(tree + below);
    }
  }
  if (!root.empty()) paths.push_back("/" + wanted.module + ".ko");
  return paths;
}

bool BinaryFinder::Accept(const ElfFile& file, const WantedBinary& wanted, bool trusted) {
  if (wanted.id.empty()) {
    if (trusted) {
      Note({"object_assumed",
            file.name() + ": taken on trust, because the recording has no build-id for it"});
    }
    return trusted;
  }
  const std::string id = IsBuildId(wanted.id) ? file.build_id() : ObjectIdOf(file);
  if (SameObjectId(wanted.id, id)) return true;
  Note({"object_refused", WrongIdMessage(file.name(), id, wanted.id)});
  return false;
}

void BinaryFinder::Note(Notice notice) {
  if (std::find(notices_.begin(), notices_.end(), notice) != notices_.end()) return;
  if (notices_.size() < kMaxFinderNotices) {
    notices_.push_back(std::move(notice));
  } else if (notices_.size() == kMaxFinderNotices) {
    notices_.push_back({notice.kind, "more files were refused or taken on trust than are listed"});
  }
}

std::string WrongIdMessage(const std::string& name, const std::string& actual,
                           const std::string& recorded) {
  return fmt::format("{}: not used, because its build-id is {} and the recorded one is {}", name,
                     actual.empty() ? "missing" : actual, recorded);
}

std::optional<InputFile> OpenRegularFile(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (!fd || fstat(fd.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return InputFile(std::move(fd), path);
}

InputFile DuplicateFile(const InputFile& file) {
  UniqueFd fd(fcntl(file.fd(), F_DUPFD_CLOEXEC, 0));
  if (!fd) throw SystemError(file.name(), errno);
  return {std::move(fd), file.name()};
}

}  // namespace kmem
