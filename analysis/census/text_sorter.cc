#include "kmem/analysis/census/text_sorter.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "kmem/analysis/census/kind_lines.h"
#include "kmem/analysis/census/page_owner.h"

namespace kmem {
namespace {

// Follows the sections of one file, and sends each line to the copy that it belongs to.
class FileSorter final : KindLineJoiner::Receiver {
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
    if (!line.path.empty() && line.path != path_) {
      joiner_.Flush();
      OnCommand({Heading::kCommand, line.path, true}, {});
    }
    joiner_.Add(line);
  }

  // Only page_owner's dumps are large enough to need this.
  size_t AddPlain(std::string_view text) {
    if (skipping_ || !text.starts_with(kPageOwnerRecordStart)) return 0;
    joiner_.Flush();
    return kind_ == page_owner_ ? tally_.AddPlainRecords(text) : 0;
  }

  void Finish(std::vector<Notice>& notices) {
    joiner_.Flush();
    tally_.EndDump();
    copies_.EndFile();
    if (unread_ != 0) {
      notices.push_back(
          {"skipped_lines", fmt::format("{}: {} {} cannot be read, and {} left out; see line {}",
                                        file_.name(), unread_, unread_ == 1 ? "line" : "lines",
                                        unread_ == 1 ? "is" : "are", first_unread_)});
    }
    if (doubted_line_ != 0) {
      notices.push_back(
          {"unended_line", fmt::format("{}: has no newline after line {}, so the value there may "
                                       "be cut; it is taken as it stands",
                                       file_.name(), doubted_line_)});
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
  const TextKind* current_kind() const override { return kind_; }

  void OnCommand(const Heading& heading, std::string_view text) override {
    skipping_ = in_bug_report_ && heading.path.empty() && text.starts_with("------ ");
    const std::string_view file = KernelFileNameIn(heading.path);
    tally_.EndRecord();
    if (!heading.picks_lines && (file == "page_owner" || file == "show_stacks")) tally_.EndDump();
    SetPath(heading.path);
    named_whole_file_ = !file.empty() && !heading.picks_lines;
    kind_ = broken_before_ = nullptr;
    in_log_ = false;
    loose_frames_.clear();
  }

  void OnLine(const KindLine& line) override {
    const bool is_frame = line.fit.fit.role == LineFit::kFrame;
    if (!line.fit.is_whole() || (line.unended && line.fit.kind != nullptr && IsCut(line))) {
      NoteUnread(line);
    } else if (line.fit.kind == nullptr || (is_frame && stack_ended_)) {
      constexpr size_t kMostLooseFrames = 256;
      if (line.fit.kind != nullptr) Count(line.number);
      if (loose_frames_.size() < kMostLooseFrames) loose_frames_.push_back(line.text);
    } else {
      after_frame_ = is_frame;
      stack_ended_ = false;
      Take(*line.fit.kind, line);
      loose_frames_.clear();
    }
  }

  void SetPath(std::string_view path) {
    path_ = path;
    label_ = LabelOfPath(path);
    lists_frees_ = KernelFileNameIn(path).starts_with("free_");
  }

  // People save text without its last newline, but a line that was cut may look whole.
  bool IsCut(const KindLine& line) {
    const std::string_view kind = line.fit.kind->name;
    const std::string_view text = line.text;
    const bool is_row = line.fit.fit.role == LineFit::kRow;
    if (kind == "buddyinfo" || kind == "pagetypeinfo") {  // Their columns are aligned.
      return is_row && text.size() < last_row_bytes_ && text.find("   ") != text.npos;
    }
    if (kind == "vmallocinfo") {  // A flag follows the caller.
      return text.find('+', text.rfind(' ')) != text.npos || text.ends_with(']');
    }
    if (kind == "memory.stat" ? is_row : kind == "zoneinfo" && text.starts_with("pages free")) {
      doubted_line_ = line.number;
    }
    return false;
  }

  void NoteUnread(const KindLine& line) {
    if (kind_ != nullptr) Count(line.number);
    // Before the first row, only what looks like a part of one counts.
    if (kind_ == nullptr && line.fit.kind != nullptr) {
      broken_before_ = line.fit.kind;
      broken_number_ = line.number;
    }
    // A report in the kernel's log has a cgroup's counters, of a moment that has passed.
    in_log_ = line.text.find("cgroup stats for") != std::string::npos;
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

  void Take(const TextKind& kind, const KindLine& line) {
    const LineFit& fit = line.fit.fit;
    if (&kind != kind_) Enter(kind);
    if (&kind == page_owner_) {
      TakePageOwnerLine(line);
    } else if (fit.role == LineFit::kTitle) {
      gap_ = std::max(gap_, FileCopies::Gap::kTitle);
    } else if (fit.role != LineFit::kNoise && !(lists_frees_ && kind.name == "alloc_traces") &&
               !(in_log_ && kind.name == "memory.stat")) {
      copies_.AddLine(kind, name_, line.text, fit, std::exchange(gap_, FileCopies::Gap::kNone));
      last_row_bytes_ = line.text.size();
    }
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

  void TakePageOwnerLine(const KindLine& line) {
    if (line.fit.fit.role == LineFit::kFrame) {
      tally_.AddFrame(line.text);
      return;
    }
    if (line.text.starts_with("nr_base_pages")) {
      for (const std::string& frame : loose_frames_) tally_.AddFrame(frame);
    }
    tally_.AddLine(line.text);
  }

  const InputFile& file_;
  FileCopies& copies_;
  KindLineJoiner joiner_{*this};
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

  size_t last_row_bytes_ = 0;
  uint64_t doubted_line_ = 0;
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
    ForEachPastedLine(
        file, most_bytes, [&](const PastedLine& line) { sorter.Add(line); },
        [&](std::string_view text) { return sorter.AddPlain(text); });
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
