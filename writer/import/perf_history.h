#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "kmem/format/history_record.h"
#include "kmem/writer/import/perf_records.h"

namespace kmem {

// Makes history of a perf.data's records that are no samples. Besides the kernel's, these are
// what perf made up in their likeness: running tasks, the kernel's text, modules, loss totals.
class PerfHistory {
 public:
  PerfHistory(const ImportJob& job, const PerfDescription& description)
      : job_(job), description_(description) {}

  // For the first pass: finds the kernel's text anchor and the modules, and counts.
  void Preview(const PerfRecords::Record& record);
  // Says what the first pass met and no use will be made of.
  void NoteSkipped(const PerfRecords::ScanResult& scan) const;

  std::optional<HistoryRecord> Translate(const PerfRecords::Record& record) const;
  // What perf's closing totals count beyond the LOST records. The kernel writes one of those only
  // when there is room again, so a loss at the very end has none.
  std::optional<Loss> UnreportedLoss() const;
  bool has_bpf_filter() const { return has_bpf_filter_; }

 private:
  void PreviewTask(const PerfRecords::Record& record, const HistoryRecord& history);
  bool DescribesLaterProgram(const HistoryRecord& history) const;
  void PreviewKernelMapping(uint64_t time_ns, const Mapping& mapping);
  std::optional<HistoryRecord> TranslateMapping(HistoryRecord history) const;

  const ImportJob& job_;
  const PerfDescription& description_;
  std::map<uint32_t, uint64_t> skipped_;                  // By type.
  std::map<uint64_t, std::set<uint64_t>> module_starts_;  // By time.
  // With --tail-synthesize or --overwrite, perf describes the running tasks last, as they are then.
  bool has_timed_records_ = false;
  bool described_at_end_ = false;
  std::set<int32_t> renamed_threads_;
  std::set<int32_t> replaced_processes_;  // By an exec.
  bool has_bpf_filter_ = false;
  uint64_t malformed_ = 0;
  uint64_t throttles_ = 0;
  uint64_t lost_in_records_ = 0;
  uint64_t lost_in_totals_ = 0;
};

}  // namespace kmem
