#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <unordered_map>

#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/writer/decode/ftrace_line.h"
#include "kmem/writer/decode/record_sorter.h"
#include "kmem/writer/import/file_cursor.h"
#include "kmem/writer/import/ftrace_fields.h"
#include "kmem/writer/import/importers.h"

namespace kmem {
namespace {

constexpr size_t kLongestFtraceLine = size_t{64} << 10;

// "CPU:1 [LOST 12 EVENTS]" from the kernel, "CPU:1 [12 EVENTS DROPPED]" from trace-cmd; either may
// lack the number.
std::optional<Loss> ParseLostLine(std::string_view line) {
  if (!line.starts_with("CPU:") || line.find("EVENTS") == std::string_view::npos) {
    return std::nullopt;
  }
  line.remove_prefix(4);
  const uint64_t cpu = ParseDecimal(TakeWord(line)).value_or(limits::kCpus);
  std::string_view count = TakeWord(line);
  count = count == "[LOST" ? TakeWord(line) : count.substr(std::min<size_t>(1, count.size()));
  return Loss{cpu < limits::kCpus ? static_cast<uint32_t>(cpu) : kUnknownCpu, ParseDecimal(count)};
}

bool IsTraceCmdPreamble(std::string_view line) {
  return line.starts_with("cpus=") || line.starts_with("version = ") ||
         GlobMatch("CPU * is empty", line);
}

// Lines are read in file order, wait a little for the stacks that follow them, and are then sorted.
class FtraceTextImporter {
 public:
  explicit FtraceTextImporter(const ImportJob& job)
      : job_(job),
        collector_(job.sink),
        fields_(job, symbols_),
        sorter_([this](const RecordSorter::Record& record) { Emit(record); }, size_t{16} << 20) {}

  void Run() {
    job_.sink.SetFacts(job_.facts);
    ReadLines();
    while (!waiting_.empty()) StopWaiting();
    sorter_.ReleaseAll();
    for (const Loss& loss : unplaced_losses_) collector_.Add({last_ns_, loss});
    collector_.Flush();
    if (!symbols_.empty()) job_.sink.AddSymbols(symbols_.TakeListing());
    fields_.Conclude();
    NoteSkipped();
  }

 private:
  // What goes through the sorter is `line` and then each stack's frames, with `Sizes` last.
  struct Sizes {
    uint32_t kernel_frames = 0;
    uint32_t user_frames = 0;
    uint64_t line_number = 0;
  };
  struct Entry {
    uint64_t time_ns = 0;
    int32_t tid = 0;
    std::string bytes;
    Sizes sizes;
  };

  void ReadLines() {
    FileCursor cursor(job_.file, 0, UINT64_MAX);
    while (cursor.remaining() != 0) {
      std::string_view ahead = cursor.Peek(1024);
      size_t end = ahead.find('\n');
      if (end == std::string_view::npos) {
        ahead = cursor.Peek(kLongestFtraceLine);
        end = ahead.find('\n');
      }
      // Some serial terminals log a carriage return alone.
      if (const size_t cr = ahead.substr(0, end).find('\r');
          cr != std::string_view::npos && cr + 1 != end) {
        end = cr;
      }
      ++line_number_;
      const std::optional<std::string_view> line = LineReader(ahead.substr(0, end)).Next();
      if (end == std::string_view::npos && line && IsCutWithin(*line)) {
        job_.NoteDamage(fmt::format(
            "the ftrace text is cut within line {}, which is left out; copy it again for the rest",
            line_number_));
      } else if (line) {
        ReadLine(*line);
        if (end == std::string_view::npos && ParseFtraceLine(*line)) {
          job_.Note("unended_line",
                    fmt::format("the ftrace text has no newline after line {}, so the last value "
                                "there may be cut; it is taken as it stands",
                                line_number_));
        }
      }
      cursor.Skip(end != std::string_view::npos ? end + 1 : ahead.size());
    }
  }

  // People save text without its last newline, but a cut line may look whole. The header's count
  // of entries settles it, and otherwise a pointer that is too short.
  bool IsCutWithin(std::string_view last_line) const {
    if (entries_promised_) return entries_read_ + 1 < *entries_promised_;
    const std::string_view pointer = FindFtraceValue(last_line, "ptr").value_or("");
    return !pointer.empty() && last_line.ends_with(pointer) && !pointer.starts_with("0x") &&
           !pointer.starts_with('(') && pointer.size() != 8 && pointer.size() != 16;
  }

  void ReadLine(std::string_view text) {
    if (text.starts_with("=>")) {
      ReadFrame(Trim(text.substr(2)));
      return;
    }
    stack_owner_ = nullptr;
    if (const std::optional<FtraceLine> line = ParseFtraceLine(text)) {
      ++entries_read_;
      ReadEntry(text, *line);
    } else if (text.starts_with('#')) {
      ReadComment(text.substr(1));
    } else if (const std::optional<Loss> loss = ParseLostLine(text)) {
      if (unplaced_losses_.size() < limits::kCpus) unplaced_losses_.push_back(*loss);
    } else if (!IsTraceCmdPreamble(text)) {
      foreign_lines_.Add(line_number_);
    }
  }

  // "entries-in-buffer/entries-written: 10/12": the oldest were overwritten.
  void ReadComment(std::string_view text) {
    if (TakeWord(text) != "entries-in-buffer/entries-written:") return;
    const std::vector<std::string_view> counts = Split(TakeWord(text), '/');
    if (counts.size() != 2) return;
    const uint64_t kept = ParseDecimal(counts[0]).value_or(0);
    const uint64_t written = ParseDecimal(counts[1]).value_or(0);
    entries_promised_ = entries_read_ + kept;
    if (written > kept) unplaced_losses_.push_back({kUnknownCpu, written - kept});
  }

  void ReadEntry(std::string_view text, const FtraceLine& line) {
    if (line.counts_ticks) job_.NoteClockInTicks();
    last_ns_ = std::max(last_ns_, line.time_ns);
    for (const Loss& loss : unplaced_losses_) collector_.Add({line.time_ns, loss});
    unplaced_losses_.clear();

    const std::pair place(line.cpu, line.context);
    stack_is_user_ = line.body.starts_with("<user stack trace") || line.event == "user_stack";
    if (stack_is_user_ || line.body.starts_with("<stack trace")) {
      const auto latest = latest_.find(place);
      if (latest != latest_.end() && latest->second >= first_waiting_) {
        Entry& entry = waiting_[static_cast<size_t>(latest->second - first_waiting_)];
        if (entry.tid == line.task.tid && entry.sizes.user_frames == 0 &&
            (stack_is_user_ || entry.sizes.kernel_frames == 0)) {
          stack_owner_ = &entry;
        }
      }
      if (stack_owner_ == nullptr) ++stray_stacks_;
      return;
    }
    if (line.event.empty()) {  // The function tracer's, say.
      latest_.erase(place);
      foreign_lines_.Add(line_number_);
      return;
    }
    constexpr size_t kMostWaiting = 4096;
    if (waiting_.size() == kMostWaiting) StopWaiting();
    latest_[place] = first_waiting_ + waiting_.size();
    waiting_.push_back(
        {line.time_ns, line.task.tid, std::string(text), {.line_number = line_number_}});
  }

  void ReadFrame(std::string_view text) {
    if (stack_owner_ == nullptr) return;
    std::optional<uint64_t> frame;
    if (!stack_is_user_) {
      frame = symbols_.AddressOf(text);
    } else if (const size_t open = text.rfind('<'); open != std::string_view::npos) {
      frame = ParseHex(text.substr(open + 1, text.size() - open - 2));
    }
    uint32_t& count =
        stack_is_user_ ? stack_owner_->sizes.user_frames : stack_owner_->sizes.kernel_frames;
    if (!frame || *frame == 0 || count == limits::kStackDepth) return;
    ++count;
    stack_owner_->bytes.append(reinterpret_cast<const char*>(&*frame), sizeof *frame);
  }

  void StopWaiting() {
    Entry& entry = waiting_.front();
    entry.bytes.append(reinterpret_cast<const char*>(&entry.sizes), sizeof entry.sizes);
    sorter_.Add(entry.time_ns, 0, entry.bytes);
    waiting_.pop_front();
    ++first_waiting_;
  }

  void Emit(const RecordSorter::Record& record) {
    std::string_view bytes = record.bytes;
    Sizes sizes;
    bytes.remove_suffix(sizeof sizes);
    std::memcpy(&sizes, bytes.data() + bytes.size(), sizeof sizes);
    TakeTrailingFrames(bytes, sizes.user_frames, parts_.user_stack);
    TakeTrailingFrames(bytes, sizes.kernel_frames, parts_.kernel_stack);

    const FtraceLine line = ParseFtraceLine(bytes).value_or(FtraceLine{});
    const Schema* schema = fields_.Read(line, parts_);
    if (schema == nullptr) {
      (line.body.find("ptrval") != std::string_view::npos ? withheld_lines_ : unreadable_lines_)
          .Add(sizes.line_number);
      return;
    }
    if (std::string& comm = comms_[line.task.tid]; !line.comm.empty() && line.comm != comm) {
      comm = line.comm;
      collector_.Add({line.time_ns, TaskName{line.task.pid, line.task.tid, comm}});
    }
    parts_.time_ns = line.time_ns;
    parts_.cpu = line.cpu;
    parts_.task = line.task;
    collector_.Add(*schema, parts_.View());
  }

  void NoteSkipped() const {
    if (unreadable_lines_.count != 0) {
      job_.NoteDamage(
          fmt::format("{} events of the ftrace text lack a field or have an unreadable one, and "
                      "are left out; see line {}",
                      unreadable_lines_.count, unreadable_lines_.first));
    }
    if (withheld_lines_.count != 0) {
      job_.NoteDamage(
          fmt::format("{} events have \"(ptrval)\" for a pointer, as before the kernel can hash, "
                      "and are left out; see line {}; boot with no_hash_pointers",
                      withheld_lines_.count, withheld_lines_.first));
    }
    if (foreign_lines_.count != 0) {
      job_.Note(
          "skipped_lines",
          fmt::format("{} lines of the ftrace text are no events, and are left out; see line {}",
                      foreign_lines_.count, foreign_lines_.first));
    }
    if (entries_promised_ > entries_read_) {
      job_.Note(
          "missing_lines",
          fmt::format(
              "the ftrace text's header counts {} entries, but {} follow: it was cut or filtered",
              *entries_promised_, entries_read_));
    }
    if (stray_stacks_ != 0) job_.NoteStrayStacks(stray_stacks_);
  }

  struct SkippedLines {
    uint64_t count = 0;
    uint64_t first = UINT64_MAX;

    void Add(uint64_t line_number) {
      ++count;
      first = std::min(first, line_number);
    }
  };

  const ImportJob& job_;
  Collector collector_;
  StandInSymbols symbols_;
  FtraceFields fields_;
  RecordSorter sorter_;
  EventParts parts_;
  std::unordered_map<int32_t, std::string> comms_;

  std::deque<Entry> waiting_;
  uint64_t first_waiting_ = 0;                                // The number of its first event.
  std::map<std::pair<uint32_t, uint32_t>, uint64_t> latest_;  // Event, by CPU and context.
  Entry* stack_owner_ = nullptr;                              // Of the frames that are being read.
  bool stack_is_user_ = false;
  std::vector<Loss> unplaced_losses_;  // They get the time of the next entry.

  uint64_t line_number_ = 0;
  uint64_t last_ns_ = 0;
  uint64_t entries_read_ = 0;
  std::optional<uint64_t> entries_promised_;
  uint64_t stray_stacks_ = 0;
  SkippedLines foreign_lines_;
  SkippedLines unreadable_lines_;
  SkippedLines withheld_lines_;
};

}  // namespace

bool StartsAsFtraceText(std::string_view start) {
  // A tar may hold text too, but has NULs in its first block.
  if (start.substr(0, 512).find('\0') != std::string_view::npos) return false;
  LineReader lines(start);
  while (const std::optional<std::string_view> line = lines.Next()) {
    if (line->starts_with("# tracer: ") || ParseFtraceLine(*line)) return true;
  }
  return false;
}

void ImportFtraceText(const ImportJob& job) { FtraceTextImporter(job).Run(); }

}  // namespace kmem
