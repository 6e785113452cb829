#include "kmem/cli/common/open_capture.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <functional>
#include <utility>

#include "kmem/analysis/census/account_history.h"
#include "kmem/analysis/census/kernel_log.h"
#include "kmem/analysis/census/saved_files.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/analysis/census/text_sorter.h"
#include "kmem/cli/common/command.h"
#include "kmem/cli/common/stack_events.h"
#include "kmem/format/notice_kinds.h"
#include "kmem/io/file.h"
#include "kmem/writer/capture_writer.h"
#include "kmem/writer/import/import.h"

namespace kmem {
namespace {

constexpr auto kViewsOfSavedFiles =
    std::to_array<std::string_view>({"overview", "account", "diff", "html"});
constexpr auto kViewsOfAnyCapture =
    std::to_array<std::string_view>({"info", "verify", "extract", "oom"});
constexpr auto kViewsOfStacks = std::to_array<std::string_view>({"leaks", "callgraph", "export"});

Input MakeTemporaryCapture(const std::string& name,
                           const std::function<void(CaptureWriter&)>& fill) {
  UniqueFd fd = MakeTemporaryFile();
  CaptureWriter writer(fd.get(), "the temporary capture of " + name,
                       CaptureWriter::Effort::kScratch);
  fill(writer);
  writer.Finish();
  return {InputFile(std::move(fd), name)};
}

bool IsFolder(const std::string& path) { return access((path + "/").c_str(), F_OK) == 0; }

// It only searches, so a large log is not read twice.
bool HasIncidents(const InputFile& file) {
  constexpr uint64_t kPieceBytes = 1 << 20;
  constexpr uint64_t kLongestMark = 64;
  for (uint64_t at = 0; at < file.size(); at += kPieceBytes) {
    if (HasLogIncidents(file.Read(at, kPieceBytes + kLongestMark))) return true;
  }
  return false;
}

bool StartsAsKernelLog(const InputFile& file) {
  constexpr uint64_t kStartBytes = 1 << 20;
  KernelLogReader reader([](const Incident& /*incident*/) {});
  reader.Feed(file.Read(0, kStartBytes));
  return reader.Finish().is_kernels;
}

// Gathers the operands that are neither captures nor traces.
class SavedFiles {
 public:
  // A trace may follow copies of /proc in one file. A view that has no use for those reads it.
  bool Claims(const InputFile& file) const { return wanted_ && StartsWithKernelFiles(file); }

  void AddFolderOrZip(const std::string& path) {
    // perf record makes a folder with --threads or --kcore, and OpenInput says what to do then.
    if (!wanted_ || access((path + "/data").c_str(), F_OK) == 0) RefuseFolder(path);
    bool found = false;
    ForEachKernelFileIn(
        path, [&](const InputFile& file) { found = sorter_.Add(file) || found; }, notices_);
    Note(path, found,
         IsFolder(path) ? "is a directory with no file of a known kind; name a file, or add"
                        : "is packed with zip; unpack it first, unless it has");
  }

  void Add(Input input) {
    const std::string name = input.file.name();
    if (input.file.size() == 0) {
      refusals_.push_back(name + ": the file is empty; record or copy it again");
      return;
    }
    bool found = false;
    const bool is_tar = IsForeignTar(input.file);
    if (is_tar) {
      ForEachKernelFileIn(
          input.file, [&](const InputFile& file) { found = sorter_.Add(file) || found; }, notices_);
    } else {
      // Only `account` looks through a whole log of incidents for a file that someone printed.
      const bool is_log = RunningCommandName() != "account" && !IsBugReport(input.file) &&
                          !StartsWithKernelFiles(input.file) && HasIncidents(input.file);
      if (!is_log) found = wanted_ ? sorter_.Add(input.file) : HoldsKernelFiles(input.file);
      if (!found && (is_log || StartsAsKernelLog(input.file) || HasIncidents(input.file))) {
        if (names_.empty() && refusals_.empty())
          first_log_ = std::make_shared<Input>(std::move(input));
        refusals_.push_back(name +
                            ": is a kernel log and not a capture; `kmem-report oom` reads it");
        return;
      }
    }
    if (found && !wanted_) throw NotForThisView(name);
    if (input.damage) notices_.push_back(*input.damage);
    Note(name, found,
         is_tar
             ? "is no capture, and holds no file of a known kind; give a tar with"
             : "not a capture, a perf.data, a trace.dat or ftrace text; check the path, or give");
  }

  Input TakeCapture() {
    if (names_.empty() && first_log_) throw KernelLogGiven(refusals_.front(), first_log_);
    if (names_.empty()) throw Error(refusals_.front());
    for (const std::string& refusal : refusals_) notices_.push_back({"unknown_file", refusal});
    return MakeTemporaryCapture(names_, [&](CaptureWriter& writer) {
      const std::vector<Snapshot> snapshots = sorter_.TakeSnapshots(notices_);
      writer.SetFacts({.recording = {.source = "files", .notices = notices_}});
      for (const Snapshot& snapshot : snapshots) writer.AddSnapshot(snapshot);
    });
  }

  static Error NotForThisView(const std::string& name) {
    return Error(
        fmt::format("{}: has no events for `{}`; `kmem-report account` reads its counters, and "
                    "`kmem-report oom` any log in it",
                    name, RunningCommandName()));
  }

 private:
  void RefuseFolder(const std::string& path) const {
    if (!wanted_ && !IsFolder(path)) {
      throw Error(path +
                  ": is packed with zip; unpack it first, or give a bug report to "
                  "`kmem-report account`");
    }
    if (!wanted_ && (access((path + "/proc/meminfo").c_str(), F_OK) == 0 ||
                     access((path + "/meminfo").c_str(), F_OK) == 0)) {
      throw NotForThisView(path);
    }
    OpenInput(path);
  }

  void Note(const std::string& name, bool found, std::string_view refusal) {
    if (found) {
      names_ += (names_.empty() ? "" : ", ") + name;
    } else {
      refusals_.push_back(fmt::format("{}: {} a copy of {}{}", name, refusal, kTextKindNames,
                                      wanted_ ? "" : " to `kmem-report account`"));
    }
  }

  bool wanted_ = IsListed(RunningCommandName(), kViewsOfSavedFiles) ||
                 IsListed(RunningCommandName(), kViewsOfStacks);
  TextSorter sorter_;
  std::string names_;
  std::shared_ptr<Input> first_log_;
  std::vector<std::string> refusals_;
  std::vector<Notice> notices_;
};

std::vector<Input> OpenSegments(const std::vector<std::string>& paths,
                                const SourceOptions& sources) {
  std::vector<Input> segments;
  FileShelf shelf;
  SavedFiles saved;
  for (const std::string& path : paths) {
    if (IsFolderOrZip(path) && segments.empty()) {
      saved.AddFolderOrZip(path);
      continue;
    }
    Input input = OpenInput(path);
    if (!saved.Claims(input.file) && IsImportable(input.file)) {
      if (paths.size() > 1) {
        throw UsageError(
            path + ": only the segments of one capture can be read together; give this file alone");
      }
      segments.push_back(MakeTemporaryCapture(input.file.name(), [&](CaptureWriter& writer) {
        Import(input, {sources.formats}, writer);
      }));
    } else if (!segments.empty() || (LooksLikeCapture(input.file) && !IsForeignTar(input.file))) {
      shelf.Add(input.file);
      segments.push_back(std::move(input));
    } else {
      saved.Add(std::move(input));
    }
  }
  if (segments.size() == paths.size()) return segments;
  Input files = saved.TakeCapture();
  if (!segments.empty()) {
    throw UsageError(segments.front().file.name() +
                     ": a capture cannot be read together with other files; give it alone");
  }
  segments.push_back(std::move(files));
  return segments;
}

Capture CaptureOfStacks(Capture& capture, bool wants_snapshots) {
  const bool only_kmemleak = RunningCommandName() == "leaks";
  const std::optional<Account> account = ReadLastAccount(capture, OwnerRule());
  if (wants_snapshots && account && account->census.stacks.empty()) return std::move(capture);
  if (!account || account->census.stacks.empty() ||
      (only_kmemleak && !HasStacksFrom(*account, OwnerSource::kKmemleak))) {
    throw SavedFiles::NotForThisView(capture.name());
  }
  Facts facts = capture.facts();
  facts.recording.notices = capture.notices();
  for (Notice& notice : facts.recording.notices) {
    if (IsDamage(notice)) notice.kind = kInputDamaged;
  }
  std::vector<Input> segments;
  try {
    segments.push_back(MakeTemporaryCapture(capture.name(), [&](CaptureWriter& writer) {
      SendStacksAsEvents(*account, only_kmemleak, facts, writer);
      if (!wants_snapshots) return;
      std::vector<Notice> told;  // The account has them.
      ForEachAccountSnapshot(
          capture, [&](const Snapshot& snapshot) { writer.AddSnapshot(snapshot); }, told);
    }));
  } catch (const Error& error) {
    throw Error(capture.name() + ": " + error.what());
  }
  return Capture(std::move(segments));
}

}  // namespace

bool IsWithoutEvents(const Capture& capture) {
  const std::optional<std::string>& source = capture.facts().recording.source;
  return source == "snapshot" || source == "files";
}

Capture OpenCapture(const std::vector<std::string>& paths, const SourceOptions& sources,
                    bool wants_snapshots) {
  Capture capture(OpenSegments(paths, sources));
  Facts facts = capture.facts();
  if (auto layout = sources.LoadPageLayout(facts.target)) {
    capture.OverridePageLayout(std::move(*layout));
  }
  if (sources.ApplyPageSize(facts)) capture.OverrideFacts(std::move(facts));
  if (!IsWithoutEvents(capture)) return capture;
  const std::string_view view = RunningCommandName();
  if (IsListed(view, kViewsOfStacks)) return CaptureOfStacks(capture, wants_snapshots);
  if (!view.empty() && !IsListed(view, kViewsOfSavedFiles) && !IsListed(view, kViewsOfAnyCapture)) {
    throw SavedFiles::NotForThisView(capture.name());
  }
  return capture;
}

}  // namespace kmem
