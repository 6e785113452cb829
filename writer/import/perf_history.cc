#include "kmem/writer/import/perf_history.h"

#include <fmt/core.h>
#include <linux/perf_event.h>

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr std::string_view kKernelTextName = "[kernel.kallsyms]";

bool IsGuestRecord(const PerfRecordHeader& header) {
  const unsigned mode = header.misc & PERF_RECORD_MISC_CPUMODE_MASK;
  return mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
}

// Since 6.1 perf ends a file with each event's total of lost samples, in a record with no time.
bool IsLossTotal(const PerfRecords::Record& record) {
  return record.header.type == PERF_RECORD_LOST_SAMPLES &&
         record.event->parser.Time(record.bytes) == 0U;
}

// Samples that a BPF filter dropped on purpose are reported like lost ones.
bool IsFilterCount(const PerfRecordHeader& header) {
  return header.type == PERF_RECORD_LOST_SAMPLES && (header.misc & 1 << 15) != 0;
}

// "/lib/modules/.../snd-pcm.ko.xz" and "[snd_pcm]" are "snd_pcm". Empty for what is no module.
std::string ModuleNameOfMapping(std::string_view path) {
  std::string name;
  if (path.starts_with('/')) {
    const std::string_view file = path.substr(path.rfind('/') + 1);
    const size_t suffix = file.rfind(".ko");
    if (suffix != std::string_view::npos) name = file.substr(0, suffix);
  } else if (GlobMatch("[*]", path) && !path.starts_with("[kernel.")) {
    name = path.substr(1, path.size() - 2);
  }
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
}

void AppendTypeCount(std::string& list, uint32_t type, uint64_t count) {
  constexpr size_t kLongest = 400;
  if (list.size() < kLongest) {
    list += fmt::format("{}{} of type {}", list.empty() ? "" : ", ", count, type);
  }
}

}  // namespace

void PerfHistory::Preview(const PerfRecords::Record& record) {
  std::optional<HistoryRecord> history;
  try {
    history = record.event->parser.ParseHistory(record.bytes);
  } catch (const Error&) {
    ++malformed_;
    return;
  }
  if (history) PreviewTask(record, *history);
  if (!history) {
    ++skipped_[record.header.type];
    if (record.header.type == PERF_RECORD_THROTTLE &&
        record.event->attr.type == PERF_TYPE_TRACEPOINT) {
      ++throttles_;
    }
  } else if (const auto* loss = std::get_if<Loss>(&history->what)) {
    if (record.header.type == PERF_RECORD_LOST) lost_in_records_ += loss->count.value_or(0);
    if (IsFilterCount(record.header)) has_bpf_filter_ = true;
    if (IsLossTotal(record) && !IsFilterCount(record.header)) {
      lost_in_totals_ += loss->count.value_or(0);
    }
  } else if (const auto* mapping = std::get_if<Mapping>(&history->what)) {
    if (!IsGuestRecord(record.header)) PreviewKernelMapping(record.time_ns, *mapping);
  }
}

void PerfHistory::PreviewTask(const PerfRecords::Record& record, const HistoryRecord& history) {
  const auto* name = std::get_if<TaskName>(&history.what);
  if (name == nullptr || !record.event->parser.Time(record.bytes)) return;
  if (history.time_ns == 0) {
    described_at_end_ = described_at_end_ || has_timed_records_;
    return;
  }
  has_timed_records_ = true;
  renamed_threads_.insert(name->tid);
  if (name->exec) replaced_processes_.insert(name->pid);
}

// Such a record has no time, and would be taken to hold from the start.
bool PerfHistory::DescribesLaterProgram(const HistoryRecord& history) const {
  if (!described_at_end_ || history.time_ns != 0) return false;
  if (const auto* name = std::get_if<TaskName>(&history.what)) {
    // That is what perf calls its workload until the exec, and it says so at the start.
    return renamed_threads_.contains(name->tid) && name->comm != "perf-exec";
  }
  const auto* mapping = std::get_if<Mapping>(&history.what);
  return mapping != nullptr && replaced_processes_.contains(mapping->pid);
}

void PerfHistory::PreviewKernelMapping(uint64_t time_ns, const Mapping& mapping) {
  if (mapping.pid != kUnknownPid) return;
  if (!ModuleNameOfMapping(mapping.path).empty()) module_starts_[time_ns].insert(mapping.start);
  if (!mapping.path.starts_with(kKernelTextName)) return;
  // The name goes on with a symbol, and the file offset is that symbol's address.
  Target& target = job_.facts.target;
  if (!mapping.object_id.empty()) target.kernel_build_id = mapping.object_id;
  const std::string symbol = mapping.path.substr(kKernelTextName.size());
  if (!symbol.empty() && mapping.file_offset != 0) {
    target.text_anchor = {symbol, mapping.file_offset};
  }
}

void PerfHistory::NoteSkipped(const PerfRecords::ScanResult& scan) const {
  constexpr uint32_t kLastKernelType = 22;  // CALLCHAIN_DEFERRED
  constexpr uint32_t kFirstToolType = 64;
  constexpr uint32_t kLastToolType = 86;
  constexpr uint32_t kAuxTrace = 71;
  std::string unused;
  std::string unknown;
  for (const auto* counts : {&skipped_, &scan.other_records}) {
    for (const auto& [type, count] : *counts) {
      const bool known =
          type <= kLastKernelType || (type >= kFirstToolType && type <= kLastToolType);
      AppendTypeCount(known ? unused : unknown, type, count);
    }
  }
  if (!unused.empty()) job_.facts.recording.header.emplace_back("records not needed", unused);
  if (!unknown.empty()) {
    job_.Note("unknown_records",
              "records of an unknown type were skipped in the perf.data: " + unknown);
  }
  if (scan.other_records.contains(kAuxTrace)) {
    job_.Note("aux_trace",
              "the perf.data's hardware trace is not decoded; make samples of it first with `perf "
              "inject --itrace`");
  }
  if (throttles_ != 0) {
    job_.Note(
        "throttled",
        fmt::format("the kernel throttled a tracepoint {} times, and events are missing there",
                    throttles_));
  }
  if (malformed_ + scan.unowned_records != 0) {
    job_.NoteDamage(
        fmt::format("{} records of the perf.data are too short or belong to none of its events, "
                    "and are left out",
                    malformed_ + scan.unowned_records));
  }
}

std::optional<HistoryRecord> PerfHistory::Translate(const PerfRecords::Record& record) const {
  if (IsGuestRecord(record.header) || IsLossTotal(record) || IsFilterCount(record.header)) {
    return std::nullopt;
  }
  std::optional<HistoryRecord> history;
  try {
    history = record.event->parser.ParseHistory(record.bytes);
  } catch (const Error&) {
    return std::nullopt;  // Preview has counted it.
  }
  if (!history) return std::nullopt;
  history->time_ns = record.time_ns;
  if (DescribesLaterProgram(*history)) return std::nullopt;
  // A process that was already running has its own mappings, not its parent's.
  const auto* fork = std::get_if<TaskFork>(&history->what);
  if (fork != nullptr && record.time_ns == 0 && fork->pid != fork->parent_pid &&
      record.event->parser.Time(record.bytes)) {
    return std::nullopt;
  }
  if (std::holds_alternative<Mapping>(history->what)) return TranslateMapping(std::move(*history));
  return history;
}

std::optional<HistoryRecord> PerfHistory::TranslateMapping(HistoryRecord history) const {
  auto& mapping = std::get<Mapping>(history.what);
  if (mapping.object_id.empty()) mapping.object_id = description_.BuildIdOf(mapping.path);
  if (mapping.pid != kUnknownPid) return history;

  ModuleLoad module{ModuleNameOfMapping(mapping.path), mapping.start, mapping.length,
                    mapping.path.starts_with('/') ? mapping.path : "", mapping.object_id};
  if (module.name.empty() || module.address == 0) return std::nullopt;
  // perf takes the size from /proc/modules, where it counts parts that lie elsewhere.
  if (const auto starts = module_starts_.find(history.time_ns); starts != module_starts_.end()) {
    const auto next = starts->second.upper_bound(module.address);
    if (next != starts->second.end()) module.size = std::min(module.size, *next - module.address);
  }
  return HistoryRecord{history.time_ns, std::move(module)};
}

std::optional<Loss> PerfHistory::UnreportedLoss() const {
  if (lost_in_totals_ <= lost_in_records_) return std::nullopt;
  return Loss{kUnknownCpu, lost_in_totals_ - lost_in_records_};
}

}  // namespace kmem
