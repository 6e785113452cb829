#include "kmem/cli/archive/saved_file_import.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "kmem/analysis/census/kernel_log.h"
#include "kmem/analysis/census/saved_files.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"
#include "kmem/io/bundle.h"

namespace kmem {
namespace {

constexpr size_t kLogSniffBytes = size_t{64} << 10;

// A kernel's image has the words of its reports too. A console leaves only a few NULs in a log.
bool StartsAsText(const InputFile& file) {
  const std::string start = file.Read(0, 512);
  return std::count(start.begin(), start.end(), '\0') <= 8;
}

// The same choice as `kmem-report oom` makes in a bundle.
bool IsNamedLikeLog(const BundleMember& member) {
  const std::string_view path = member.path;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  if (member.is_live) return false;
  for (const char* pattern : {"*dmesg*", "*kmsg*", "messages*", "syslog*", "kern*.log*", "console*",
                              "journalctl*", "bugreport*.txt", "dumpstate*.txt"}) {
    if (GlobMatch(pattern, name)) return true;
  }
  return std::count(path.begin(), path.end(), '/') <= 1;
}

bool IsKernelLog(const InputFile& file) {
  return StartsAsKernelLog(file) || HoldsLogIncidents(file);
}

}  // namespace

bool HoldsLogIncidents(const InputFile& file) {
  constexpr size_t kOverlapBytes = 64;  // No mark of an incident is longer.
  if (!StartsAsText(file)) return false;
  for (uint64_t at = 0; at < file.size(); at += kLogSniffBytes) {
    if (HasLogIncidents(file.Read(at, kLogSniffBytes + kOverlapBytes))) return true;
  }
  return false;
}

bool StartsAsKernelLog(const InputFile& file) {
  if (!StartsAsText(file)) return false;
  std::string start = file.Read(0, kLogSniffBytes);
  for (char& c : start) c = c >= '0' && c <= '9' ? '0' : c;
  for (const char* mark : {"0.000000]", "00:00:00 0000] ", " kernel: ", "Linux version 0"}) {
    if (start.find(mark) != std::string::npos) return true;
  }
  return false;
}

void SavedFileImport::Store(const InputFile& file) {
  writer_->AddImportedFile(file);
  ++files_;
}

void SavedFileImport::Add(const std::string& path, const std::optional<Input>& input) {
  const uint64_t before = files_;
  const std::string& name = input ? input->file.name() : path;
  const char* problem =
      "not a capture, a perf.data, a trace.dat or ftrace text; check the path, or";
  if (!input || IsForeignTar(input->file)) {
    AddBundle(path, input);
    problem = "is a directory or an archive with no file of a known kind;";
  } else if (input->file.size() == 0) {
    notices_.push_back({"unknown_file", name + ": the file is empty; record or copy it again"});
    return;
  } else if (IsKernelLog(input->file) || HoldsKernelFiles(input->file)) {
    Store(input->file);
  }
  if (files_ == before) {
    notices_.push_back({"unknown_file", name + ": " + problem +
                                            " give a kernel log, or a copy of " + kTextKindNames});
  } else if (input && input->damage) {
    notices_.push_back(*input->damage);
  }
}

// A log may quote an older meminfo. It goes first, since the last copy of a file is what counts.
void SavedFileImport::AddBundle(const std::string& path, const std::optional<Input>& tar) {
  const auto for_each_kernel_file = [&](const SavedFileVisitor& visit, std::vector<Notice>& notes) {
    tar ? ForEachKernelFileIn(tar->file, visit, notes) : ForEachKernelFileIn(path, visit, notes);
  };
  std::set<std::string> kernel_files;
  std::vector<Notice> told_later;
  for_each_kernel_file([&](const InputFile& file) { kernel_files.insert(file.name()); },
                       told_later);

  const auto store_log = [&](const BundleMember& member) {
    if (!IsNamedLikeLog(member)) return;
    std::optional<Input> log;
    try {
      log = member.open();
    } catch (const Error& error) {
      AddNotice(notices_, {"unreadable_file", error.what()});
      return;
    }
    if (kernel_files.contains(log->file.name()) || !IsKernelLog(log->file)) return;
    if (log->damage) notices_.push_back(*log->damage);
    Store(log->file);
  };
  if (tar) {
    ForEachFileInArchive(tar->file, store_log);
  } else if (UniqueFd zip(open(path.c_str(), O_RDONLY | O_CLOEXEC));
             zip && access((path + "/").c_str(), F_OK) != 0) {
    ForEachFileInArchive(InputFile(std::move(zip), path), store_log);
  } else {
    ForEachFileInFolder(path, store_log);
  }
  for_each_kernel_file([&](const InputFile& file) { Store(file); }, notices_);
}

std::vector<Notice> SavedFileImport::TakeNotices() {
  if (files_ == 0) throw Error(notices_.front().message);
  return std::move(notices_);
}

}  // namespace kmem
