#include "kmem/cli/report/oom_inputs.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "kmem/analysis/census/saved_files.h"
#include "kmem/cli/common/open_capture.h"
#include "kmem/format/notice_kinds.h"
#include "kmem/format/text.h"
#include "kmem/io/bundle.h"
#include "kmem/io/input.h"

namespace kmem {
namespace {

constexpr const char* kLogKinds =
    "the output of dmesg or journalctl -k, a syslog file, a console's log or pstore";

// A sosreport or a bug report has thousands of files, and some of them quote other machines' logs.
bool MayBeKernelLog(const BundleMember& member) {
  const std::string_view path = member.path;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  constexpr std::array kNames = {"*dmesg*",     "*kmsg*",         "messages*",
                                 "syslog*",     "kern*.log*",     "console*",
                                 "journalctl*", "bugreport*.txt", "dumpstate*.txt"};
  const bool is_near_top = std::count(path.begin(), path.end(), '/') <= 1;
  return !member.is_live &&
         (is_near_top || std::any_of(kNames.begin(), kNames.end(), [name](const char* pattern) {
            return GlobMatch(pattern, name);
          }));
}

bool IsBinaryJournal(const InputFile& file) { return file.Read(0, 8) == "LPKSHHRH"; }

class OomInputReader {
 public:
  OomInputReader(OomLogs& logs, RecordingListener listener)
      : logs_(logs), listener_(std::move(listener)) {}

  // `input` is empty for a folder or a zip.
  void Add(const std::string& path, std::optional<Input> input, bool is_only) {
    if (input && LooksLikeCapture(input->file) && !IsForeignTar(input->file)) {
      std::vector<Input> alone;
      alone.push_back(std::move(*input));
      Capture capture(std::move(alone));
      if (!segments_.empty() &&
          capture.facts().recording.id != segments_.back().facts().recording.id) {
        ReadSegments();
      }
      segments_.push_back(std::move(capture));
      segment_paths_.push_back(path);
      return;
    }
    ReadSegments();
    if (!input || IsForeignTar(input->file)) return AddBundle(path, input);
    if (is_only) logs_.ExpectOneLog();
    const std::string name = input->file.name();
    if (input->file.size() == 0) {
      refusals_.push_back(name + ": the file is empty; give " + kLogKinds);
    } else if (IsBinaryJournal(input->file)) {
      refusals_.push_back(name + ": is a binary journal; give the output of `journalctl --file`");
    } else if (!ReadLog(std::move(*input))) {
      refusals_.push_back(name + ": not a capture or a kernel log; give " + kLogKinds);
    }
  }

  OomInputs Finish(size_t operands) {
    ReadSegments();
    if (refusals_.size() == operands) throw Error(refusals_.front());
    for (const std::string& message : refusals_)
      result_.notices.push_back({"unknown_file", message});
    return std::move(result_);
  }

 private:
  void NoteDamage(const std::optional<Notice>& damage) {
    if (!damage) return;
    AddNotice(result_.notices, *damage);
    result_.damaged = true;
  }

  bool ReadLog(Input input) {
    const bool found = logs_.Read(std::move(input.file));
    if (found) NoteDamage(input.damage);
    return found;
  }

  void AddBundle(const std::string& path, const std::optional<Input>& tar) {
    bool found = false;
    const auto visit = [&](const BundleMember& member) {
      if (!MayBeKernelLog(member)) return;
      std::optional<Input> input;
      try {
        input = member.open();
      } catch (const Error& error) {
        result_.notices.push_back({"unreadable_file", error.what()});
        return;
      }
      if (IsBinaryJournal(input->file) || LooksLikeCapture(input->file)) return;
      found = ReadLog(std::move(*input)) || found;
    };
    if (tar) {
      NoteDamage(tar->damage);
      NoteDamage(ForEachFileInArchive(tar->file, visit));
    } else if (UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
               fd && access((path + "/").c_str(), F_OK) != 0) {
      NoteDamage(ForEachFileInArchive(InputFile(std::move(fd), path), visit));
    } else {
      ForEachFileInFolder(path, visit);
    }
    if (!found) refusals_.push_back(path + ": holds no kernel log; give " + kLogKinds);
  }

  void ReadSegments() {
    if (segments_.empty()) return;
    const bool tells = listener_ && !IsWithoutEvents(segments_.front());
    if (tells) listener_(segment_paths_);
    const bool has_log = logs_.Read(segments_);
    if (tells) listener_({});
    for (const Capture& capture : segments_) {
      for (const Notice& notice : capture.notices()) {
        if (IsDamage(notice)) {
          NoteDamage(notice);
        }
      }
    }
    if (!has_log) {
      result_.notices.push_back(
          {"no_kernel_log",
           segments_.front().name() +
               ": holds nothing of the kernel's log, so it cannot show an "
               "incident; give the output of dmesg, or a snapshot that root took"});
    }
    segments_.clear();
    segment_paths_.clear();
  }

  OomLogs& logs_;
  RecordingListener listener_;
  OomInputs result_;
  std::vector<std::string> refusals_;
  std::vector<Capture> segments_;  // Of one recording: a report may go on in the next.
  std::vector<std::string> segment_paths_;
};

}  // namespace

OomInputs ReadOomInputs(const std::vector<std::string>& paths, OomLogs& logs,
                        const RecordingListener& listener) {
  std::vector<std::optional<Input>> inputs(paths.size());
  for (size_t i = 0; i < paths.size(); ++i) {
    if (!IsFolderOrZip(paths[i])) inputs[i] = OpenInput(paths[i]);
  }
  OomInputReader reader(logs, listener);
  for (size_t i = 0; i < paths.size(); ++i) {
    reader.Add(paths[i], std::move(inputs[i]), paths.size() == 1);
  }
  return reader.Finish(paths.size());
}

}  // namespace kmem
