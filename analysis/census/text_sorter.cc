#include "kmem/analysis/census/text_sorter.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/census/page_owner.h"
#include "kmem/analysis/census/pasted_lines.h"
#include "kmem/analysis/census/stack_line.h"

namespace kmem {
namespace {

constexpr size_t kLongestSortedLine = 4096;

struct KindFit {
  const TextKind* kind = nullptr;
  LineFit fit;

  bool is_proof() const { return fit.role == LineFit::kRow || fit.role == LineFit::kTitle; }
  bool is_whole() const { return fit.role != LineFit::kForeign && fit.role != LineFit::kBroken; }
};

// `current` is the kind of the lines before, or null.
KindFit FitAnyKind(std::string_view line, const TextKind* current) {
  if (line.size() > kLongestSortedLine) return {};
  KindFit best = current != nullptr ? KindFit{current, current->fit(line)} : KindFit{};
  const bool has_stacks = current != nullptr && current->repeats == TextKind::kOwnRules;
  if (best.is_proof() || (has_stacks && best.is_whole())) return best;
  for (const TextKind& kind : TextKinds()) {
    if (&kind == current) continue;
    const KindFit other{&kind, kind.fit(line)};
    if (other.is_proof()) return other;
    if (other.fit.role == LineFit::kBroken && best.fit.role == LineFit::kForeign) best = other;
  }
  // The stacks of show_stacks come before the line that tells what they are.
  if (!best.is_whole() && ParseStackLine(line)) return {nullptr, {LineFit::kFrame}};
  return best.fit.role == LineFit::kForeign ? KindFit{} : best;
}

// Sorts the lines of one file. Each waits for the next, which may be the rest of it.
class FileSorter {
 public:
  FileSorter(const InputFile& file, FileCopies& copies)
      : file_(file), copies_(copies), tally_([this](const std::vector<StackRecord>& records) {
          copies_.AddCopy("page_owner", PageOwnerText(records));
        }) {
    SetPath(file.name());
  }

  void Add(const PastedLine& line) {
    if (line.text.starts_with("== dumpstate: ")) in_bug_report_ = skipping_ = true;
    if (skipping_ && !line.text.starts_with("------ ")) return;
    if (line.text.empty() || (!line.path.empty() && line.path != path_)) Release();
    if (line.text.empty()) return;
    if (!line.path.empty() && line.path != path_)
      StartSection({Heading::kCommand, line.path, true});

    const KindFit fit = FitAnyKind(line.text, waiting_fit_.is_proof() ? waiting_fit_.kind : kind_);
    const Heading heading = fit.is_whole() ? Heading{} : ParseHeading(line.text);
    if (heading.kind != Heading::kCommand && !fit.is_proof() && Join(line, fit)) return;
    Release();
    if (heading.kind == Heading::kCommand) {
      skipping_ = in_bug_report_ && heading.path.empty() && line.text.starts_with("------ ");
      StartSection(heading);
    } else if (heading.kind == Heading::kNone) {
      // A report in the kernel's log has a cgroup's counters, of a moment that has passed.
      if (!fit.is_whole()) in_log_ = line.text.find("cgroup stats for") != std::string_view::npos;
      Hold(line.text, fit);
      waiting_number_ = line.number;
      waiting_fills_terminal_ = line.fills_terminal;
    }
  }

  void Finish(std::vector<Notice>& notices) {
    Release();
    tally_.EndDump();
    copies_.EndFile();
    if (unread_ != 0) {
      notices.push_back(
          {"skipped_lines", fmt::format("{}: {} {} cannot be read, and {} left out; see line {}",
                                        file_.name(), unread_, unread_ == 1 ? "line" : "lines",
                                        unread_ == 1 ? "is" : "are", first_unread_)});
    }
    if (tally_.shortened() != 0) {
      notices.push_back(
          {"stacks_shortened",
           fmt::format("{}: has so many different stacks that only the owner was kept "
                       "of {} of them; --allocator does not apply to those",
                       file_.name(), tally_.shortened())});
    }
  }

 private:
  void SetPath(std::string_view path) {
    path_ = path;
    label_ = LabelOfPath(path);
    lists_frees_ = KernelFileNameIn(path).starts_with("free_");
  }

  void StartSection(const Heading& heading) {
    const std::string_view file = KernelFileNameIn(heading.path);
    tally_.EndRecord();
    if (!heading.picks_lines && (file == "page_owner" || file == "show_stacks")) tally_.EndDump();
    SetPath(heading.path);
    named_whole_file_ = !file.empty() && !heading.picks_lines;
    kind_ = nullptr;
    loose_frames_.clear();
  }

  // `fit` must be of `text`.
  void Hold(std::string_view text, KindFit fit) {
    waiting_.assign(text);
    if (!fit.fit.key.empty() && fit.fit.role != LineFit::kBroken) {
      key_.assign(fit.fit.key);
      fit.fit.key = key_;
    }
    waiting_fit_ = fit;
  }

  // A mailer breaks a line at a blank, and a terminal anywhere.
  bool Join(const PastedLine& line, const KindFit& fit) {
    if (waiting_.empty() || (fit.is_whole() && waiting_fit_.is_whole())) return false;
    // These would take in any text.
    const bool open_ended =
        waiting_fit_.fit.role == LineFit::kTitle || waiting_fit_.fit.role == LineFit::kNoise;
    if (open_ended && fit.fit.role != LineFit::kForeign) return false;
    for (const std::string_view between : {" ", ""}) {
      if (between.empty() && !waiting_fills_terminal_) break;
      joined_.assign(waiting_).append(between).append(line.text);
      const TextKind* kind = waiting_fit_.kind != nullptr ? waiting_fit_.kind : kind_;
      const KindFit whole = FitAnyKind(joined_, kind);
      const bool same = whole.kind == waiting_fit_.kind && whole.fit.role == waiting_fit_.fit.role;
      if (waiting_fit_.is_whole() ? same : whole.is_proof() && MayBeginRow()) {
        Hold(joined_, whole);
        waiting_fills_terminal_ = line.fills_terminal;
        return true;
      }
    }
    return false;
  }

  bool MayBeginRow() const {
    return waiting_fit_.kind != nullptr || waiting_.find_first_of("0123456789") != waiting_.npos;
  }

  void Release() {
    if (waiting_.empty()) return;
    if (!waiting_fit_.is_whole()) {
      NoteUnread();
    } else if (waiting_fit_.kind == nullptr) {
      if (loose_frames_.size() < kLongestSortedLine) loose_frames_.push_back(waiting_);
    } else {
      Take(*waiting_fit_.kind, waiting_fit_.fit);
    }
    waiting_.clear();
    waiting_fit_ = {};
  }

  void NoteUnread() {
    if (kind_ != nullptr) Count(waiting_number_);
    // Before the first row, only what looks like a part of one counts.
    broken_before_ = kind_ == nullptr ? waiting_fit_.kind : nullptr;
    broken_number_ = waiting_number_;
    gap_ = std::max(gap_, FileCopies::Gap::kText);
    loose_frames_.clear();
    // The frames of a warning that follows are none of this stack's.
    if (after_frame_) {
      tally_.EndRecord();
      stack_ended_ = true;
    }
  }

  void Count(uint64_t line_number) {
    if (unread_++ == 0) first_unread_ = line_number;
  }

  void Take(const TextKind& kind, LineFit fit) {
    after_frame_ = fit.role == LineFit::kFrame;
    if (after_frame_ && stack_ended_) {
      Count(waiting_number_);
      if (loose_frames_.size() < kLongestSortedLine) loose_frames_.push_back(waiting_);
      return;
    }
    stack_ended_ = false;
    if (&kind != kind_) Enter(kind);
    if (&kind == page_owner_) {
      TakePageOwnerLine(fit);
    } else if (fit.role == LineFit::kTitle) {
      gap_ = std::max(gap_, FileCopies::Gap::kTitle);
    } else if (fit.role != LineFit::kNoise && !(lists_frees_ && kind.name == "alloc_traces") &&
               !(in_log_ && kind.name == "memory.stat")) {
      copies_.AddLine(kind, name_, waiting_, fit, std::exchange(gap_, FileCopies::Gap::kNone));
    }
    loose_frames_.clear();
  }

  void Enter(const TextKind& kind) {
    tally_.EndRecord();
    if (std::exchange(broken_before_, nullptr) == &kind) Count(broken_number_);
    kind_ = &kind;
    name_ = kind.name;
    const std::string_view file = KernelFileNameIn(path_);
    const bool named = file == kind.name || (file == "alloc_calls" && kind.name == "alloc_traces");
    if (named && kind.labelled && !label_.empty()) name_.append(":").append(label_);
    gap_ = named && std::exchange(named_whole_file_, false) ? FileCopies::Gap::kCommand
                                                            : FileCopies::Gap::kText;
  }

  void TakePageOwnerLine(LineFit fit) {
    if (fit.role == LineFit::kFrame) {
      tally_.AddFrame(waiting_);
      return;
    }
    if (waiting_.starts_with("nr_base_pages")) {
      for (const std::string& frame : loose_frames_) tally_.AddFrame(frame);
    }
    tally_.AddLine(waiting_);
  }

  const InputFile& file_;
  FileCopies& copies_;
  PageOwnerTally tally_;
  const TextKind* page_owner_ = FindTextKind("page_owner");

  // The section: what the last prompt or title named, and the kind of its last row.
  std::string path_;
  std::string label_;
  bool named_whole_file_ = false;
  bool lists_frees_ = false;  // SLUB's free_calls looks just like its alloc_calls.
  bool in_bug_report_ = false;
  bool skipping_ = false;
  bool in_log_ = false;
  const TextKind* kind_ = nullptr;
  std::string name_;
  FileCopies::Gap gap_ = FileCopies::Gap::kNone;
  bool after_frame_ = false;
  bool stack_ended_ = false;
  std::vector<std::string> loose_frames_;

  std::string waiting_;
  KindFit waiting_fit_;
  std::string key_;
  uint64_t waiting_number_ = 0;
  bool waiting_fills_terminal_ = false;
  std::string joined_;

  uint64_t unread_ = 0;
  uint64_t first_unread_ = 0;
  const TextKind* broken_before_ = nullptr;
  uint64_t broken_number_ = 0;
};

// A serial console leaves a few NULs in a log, and a program or an archive starts with many.
bool StartsAsBinaryFile(const InputFile& file) {
  const std::string start = file.Read(0, 512);
  const auto is_control = [](char c) { return static_cast<unsigned char>(c) < '\t'; };
  constexpr std::ptrdiff_t kMostControls = 8;
  return std::count_if(start.begin(), start.end(), is_control) > kMostControls;
}

}  // namespace

bool TextSorter::Add(const InputFile& file, uint64_t most_bytes) {
  if (StartsAsBinaryFile(file)) return false;
  FileSorter sorter(file, copies_);
  const uint64_t before = copies_.added();
  std::vector<Notice> notices;
  try {
    ForEachPastedLine(file, most_bytes, [&](const PastedLine& line) { sorter.Add(line); });
    sorter.Finish(notices);
  } catch (const FileCopies::TooLarge& error) {
    throw Error(file.name() + ": " + error.what());
  }
  if (copies_.added() == before) return false;
  notices_.insert(notices_.end(), notices.begin(), notices.end());
  return true;
}

std::vector<Snapshot> TextSorter::TakeSnapshots(std::vector<Notice>& notices) {
  notices.insert(notices.end(), notices_.begin(), notices_.end());
  return copies_.TakeSnapshots(notices);
}

}  // namespace kmem
