#include "kmem/writer/import/ftrace_importer.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/writer/import/ftrace_account.h"
#include "kmem/writer/import/ftrace_fields.h"
#include "kmem/writer/import/ftrace_queue.h"
#include "kmem/writer/import/inferred_facts.h"

namespace kmem {
namespace {

bool StartsUserStack(const TraceLine& entry) {
  return entry.event == "user_stack" || entry.body.starts_with("<user stack trace");
}

bool StartsKernelStack(const TraceLine& entry) {
  return entry.event == "kernel_stack" || entry.body.starts_with("<stack trace");
}

// "[BINARY[+OFFSET]] <ADDRESS>" from the kernel, "(ADDRESS)" from trace-cmd.
std::optional<uint64_t> AddressOfUserFrame(std::string_view text) {
  const size_t open = text.find_last_of("<(");
  if (open == std::string_view::npos) return std::nullopt;
  text.remove_prefix(open + 1);
  return ParseHex(text.substr(0, text.find_first_of(">)")));
}

// Decides what each line is, and sends it where it belongs.
class FtraceTextImporter {
 public:
  FtraceTextImporter(const ImportJob& job, const TraceHabits& habits)
      : job_(job),
        habits_(habits),
        collector_(job.sink),
        fields_(job, habits, symbols_),
        queue_([this](const TraceLine& entry, uint64_t line_number, EventParts& parts) {
          Emit(entry, line_number, parts);
        }),
        origins_(habits.origin),
        graph_tasks_(habits.first_tasks) {}

  void Run() {
    job_.sink.SetFacts(job_.facts);
    FtraceReader reader(job_.file, habits_.wrap_width);
    while (TextLine* line = reader.Next()) {
      if (line->entry) {
        ReadEntry(*line, *line->entry);
      } else if (!ReadFrame(line->text)) {
        ReadRemark(*line);
      }
    }
    queue_.Flush();
    TakeCounts();
    PlaceLosses(last_ns_);
    collector_.Flush();
    if (!symbols_.empty()) job_.sink.AddSymbols(symbols_.TakeListing());
    if (origins_.all().size() == 1) {
      job_.facts.target = described_;
      InferFromArch(job_.facts.target);
    }
    fields_.Conclude();
    NoteClock();
    account_.Report(job_, origins_);
  }

 private:
  enum class Frames { kKernel, kUser, kPerf };

  void ReadEntry(TextLine& line, TraceLine& entry) {
    queue_.EndStack();
    if (origins_.Place(line) != 0) {
      if (!entry.event.empty()) account_.other_origins.Add(line.number);
      counts_.reset();
      return;
    }
    TakeCounts();
    ++account_.entries;
    if (entry.header.form.graph) SetGraphTask(entry.header);
    if (StartsKernelStack(entry) || StartsUserStack(entry)) {
      BeginStack(entry);
    } else if (entry.event.empty() && entry.body.starts_with("PERF_RECORD_")) {
      ReadPerfRecord(entry);
    } else if (IsGarbled(entry)) {
      LeaveOutGarbled(line.number);
    } else if (entry.event.empty()) {  // The function tracer's, say.
      queue_.Interrupt(entry.header);
      account_.foreign.Add(line.number);
    } else if (line.ended || AcceptsUnended(line.number)) {
      ReadEvent(entry, line.number);
    }
  }

  bool IsGarbled(const TraceLine& entry) const {
    if (!entry.kmem && WasKmemEvent(entry)) return true;
    return !entry.event.empty() && habits_.form && entry.header.form != *habits_.form;
  }

  void LeaveOutGarbled(uint64_t line_number) {
    account_.garbled.Add(line_number);
    queue_.EndStack();
    queue_.InterruptAll();
  }

  // People save text without its last newline, but a cut line may look whole. The header's count
  // of entries settles it.
  bool AcceptsUnended(uint64_t line_number) {
    if (account_.entries_promised > account_.entries) {
      job_.NoteDamage(fmt::format(
          "the ftrace text is cut within line {}, which is left out; copy it again for the rest",
          line_number));
      return false;
    }
    job_.Note("unended_line",
              fmt::format("the ftrace text has no newline after line {}, so the last value there "
                          "may be cut; it is taken as it stands",
                          line_number));
    return true;
  }

  void ReadEvent(TraceLine& entry, uint64_t line_number) {
    TraceHeader& header = entry.header;
    // The lead may be all that is left of the line before.
    if (!header.lead.empty() && HoldsRemainsOfEntry(header.lead)) LeaveOutGarbled(line_number);
    if (lines_dropped_ && clock_) AddLoss({kUnknownCpu});
    lines_dropped_ = false;
    clock_ = header.form.clock;
    if (clock_ == TraceForm::Clock::kNone) header.time_ns = last_ns_ + 1;
    if (entry.kmem && entry.period > 1) {
      job_.Note("sampled_tracepoints",
                "perf kept only some of the kmem events, so counts are too low; record with -c 1");
    }
    last_ns_ = std::max(last_ns_, header.time_ns);
    PlaceLosses(header.time_ns);
    queue_.Add(entry, line_number);
    frames_ = Frames::kPerf;
    if (entry.system.empty()) queue_.EndStack();
  }

  void SetGraphTask(TraceHeader& header) const {
    const auto known = graph_tasks_.find(header.cpu);
    if (header.form.tasks != TraceForm::Tasks::kNone || known == graph_tasks_.end()) return;
    header.task.tid = known->second.tid;
    header.comm = known->second.comm;
  }

  void BeginStack(TraceLine& entry) {
    frames_ = StartsUserStack(entry) ? Frames::kUser : Frames::kKernel;
    const bool user = frames_ == Frames::kUser;
    if (queue_.BeginStack(entry.header, user)) return;
    if (habits_.form && habits_.form->graph) {
      // A stack has the usual header even here, where an event may have no flags or CPU.
      if (!habits_.form->has_cpu) entry.header.cpu = kUnknownCpu;
      if (queue_.BeginStack(entry.header, user)) return;
      entry.header.context = 0;
      if (queue_.BeginStack(entry.header, user)) return;
    }
    ++account_.stray_stacks;
  }

  bool ReadFrame(std::string_view text) {
    if (frames_ == Frames::kPerf && queue_.takes_frames()) return ReadPerfFrame(text);
    if (!text.starts_with("=>")) return false;
    if (!queue_.takes_frames()) return true;
    text = Trim(text.substr(2));
    const bool user = frames_ == Frames::kUser;
    queue_.AddFrame((user ? AddressOfUserFrame(text) : symbols_.AddressOf(text)).value_or(0), user);
    return true;
  }

  bool ReadPerfFrame(std::string_view text) {
    const std::optional<PerfFrame> frame = ParsePerfFrame(text);
    if (!frame) return false;
    const bool high = frame->address >> 63 != 0 || frame->address >> 30 == 3;
    const bool kernel = frame->kernel.value_or(high && !queue_.has_user_frames());
    std::optional<uint64_t> address;
    if (kernel && !frame->symbol.empty()) {
      std::string module(frame->module);
      std::replace(module.begin(), module.end(), '-', '_');
      address = symbols_.AddressOf(module.empty() ? std::string(frame->symbol)
                                                  : fmt::format("{} [{}]", frame->symbol, module));
    }
    queue_.AddFrame(address.value_or(frame->address), !kernel);
    return true;
  }

  // "PERF_RECORD_LOST lost 12"
  void ReadPerfRecord(const TraceLine& entry) {
    std::string_view rest = entry.body;
    if (TakeWord(rest) != "PERF_RECORD_LOST") return;
    TakeWord(rest);
    AddLoss({entry.header.cpu, ParseDecimal(TakeWord(rest))});
  }

  void ReadRemark(const TextLine& line) {
    const std::string_view text = line.text;
    const std::optional<TraceTitle> title = ParseTraceTitle(text);
    if (title) origins_.SeeTitle(*title);
    if (title && title->cpus) fields_.SeeCpus(*title->cpus);
    if (const std::optional<EntryCounts> counts = ParseEntryCounts(text)) {
      // The file of each single CPU has the counts of all.
      if (counts != taken_counts_) counts_ = counts;
    } else if (const std::optional<Loss> loss = ParseLostLine(text)) {
      AddLoss(*loss);
    } else if (TellsOfOverwriting(text)) {
      if (!overwriting_told_ && !counts_) AddLoss({kUnknownCpu});
      overwriting_told_ = true;
    } else if (const std::optional<GraphSwitch> tasks = ParseGraphSwitch(text)) {
      graph_tasks_[tasks->to.cpu] = {tasks->to.task.tid, std::string(tasks->to.comm)};
    } else if (title || IsTraceDecoration(text)) {
      ReadPerfHeaderLine(text, described_);
    } else if (HoldsRemainsOfEntry(text)) {
      LeaveOutGarbled(line.number);
    } else {
      lines_dropped_ = lines_dropped_ || TellsOfDroppedLines(text);
      account_.foreign.Add(line.number);
    }
  }

  // A header's counts wait until it is known to stand above the trace that is read.
  void TakeCounts() {
    if (!counts_) return;
    // function_graph makes one line of two entries.
    if (!habits_.form || !habits_.form->graph) {
      account_.entries_promised = account_.entries + counts_->kept;
    }
    if (counts_->written > counts_->kept) AddLoss({kUnknownCpu, counts_->written - counts_->kept});
    overwriting_told_ = true;
    taken_counts_ = std::exchange(counts_, std::nullopt);
  }

  void AddLoss(const Loss& loss) {
    if (unplaced_losses_.size() < limits::kCpus) unplaced_losses_.push_back(loss);
  }

  void PlaceLosses(uint64_t time_ns) {
    for (const Loss& loss : unplaced_losses_) collector_.Add({time_ns, loss});
    unplaced_losses_.clear();
  }

  void Emit(const TraceLine& entry, uint64_t line_number, EventParts& parts) {
    const Schema* schema = fields_.Read(entry, parts);
    if (schema == nullptr) {
      const bool withheld = entry.body.find("ptrval") != std::string_view::npos;
      (withheld ? account_.withheld : account_.garbled).Add(line_number);
      return;
    }
    const Task& task = parts.task;
    if (!entry.header.comm.empty() && task.tid != kUnknownPid) {
      if (std::string& comm = comms_[task.tid]; comm != entry.header.comm) {
        comm = entry.header.comm;
        collector_.Add({parts.time_ns, TaskName{task.pid, task.tid, comm}});
      }
    }
    collector_.Add(*schema, parts.View());
  }

  void NoteClock() const {
    if (clock_ == TraceForm::Clock::kTicks) job_.NoteClockInTicks();
    if (clock_ != TraceForm::Clock::kNone) return;
    job_.facts.recording.clock = "none";
    job_.Note("times_unknown",
              "the text has no time stamps, so events keep their order, a nanosecond apart, and "
              "times, ages and rates mean nothing; for function_graph, set "
              "options/funcgraph-abstime");
  }

  const ImportJob& job_;
  const TraceHabits& habits_;
  Collector collector_;
  StandInSymbols symbols_;
  FtraceFields fields_;
  FtraceQueue queue_;
  TraceOrigins origins_;
  FtraceAccount account_;
  Target described_;
  std::unordered_map<int32_t, std::string> comms_;
  std::map<uint32_t, GraphTask> graph_tasks_;  // By CPU.

  Frames frames_ = Frames::kKernel;        // The kind that may follow.
  std::optional<TraceForm::Clock> clock_;  // Empty until the first event.
  uint64_t last_ns_ = 0;
  std::optional<EntryCounts> counts_;
  std::optional<EntryCounts> taken_counts_;
  bool overwriting_told_ = false;
  bool lines_dropped_ = false;         // Since the last event.
  std::vector<Loss> unplaced_losses_;  // They get the time of the next event.
};

}  // namespace

void ImportTraceLines(const ImportJob& job, const TraceHabits& habits) {
  FtraceTextImporter(job, habits).Run();
}

}  // namespace kmem
