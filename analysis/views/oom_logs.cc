#include "kmem/analysis/views/oom_logs.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/io/text_encoding.h"

namespace kmem {
namespace {

constexpr size_t kMostFingerprints = 200'000;

std::string CountWithNoun(uint64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

// What two copies of one report share, whatever prefix their lines have.
uint64_t FingerprintOf(const Incident& incident) {
  const IncidentVictim victim = incident.victim.value_or(IncidentVictim{});
  const std::string text =
      victim.anon_rss_bytes
          ? fmt::format("{} {} {} {}", victim.pid, victim.comm, *victim.anon_rss_bytes,
                        victim.virtual_bytes.value_or(0))
          : fmt::format("{} {} {} {} {} {}", incident.comm.value_or(""), incident.pid.value_or(0),
                        incident.order.value_or(0), incident.pages.Sum(LogFigure::kFree),
                        incident.pages.Sum(LogFigure::kPageCache),
                        incident.pages.empty() && !incident.time_ns ? incident.date : "");
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a: std::hash has only 32 bits on some hosts.
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

}  // namespace

// Each incident of an earlier log stands for one of this log, so equal ones within a log all count.
bool OomLogs::IsRepeat(const Incident& incident) {
  if (only_log_) return false;
  const uint64_t fingerprint = FingerprintOf(incident);
  constexpr size_t kMostEqual = 64;
  size_t equal = 0;
  for (auto each = seen_.find(fingerprint);
       each != seen_.end() && each->first == fingerprint && equal < kMostEqual; ++each, ++equal) {
    Seen& seen = each->second;
    if (seen.log != log_ &&
        (!seen.time_ns || !incident.time_ns || seen.time_ns == incident.time_ns)) {
      seen.log = log_;
      return true;
    }
  }
  if (equal < kMostEqual && seen_.size() < kMostFingerprints) {
    seen_.emplace(fingerprint, Seen{log_, incident.time_ns});
  }
  return false;
}

bool OomLogs::ReadOne(const std::string& name, const std::function<void(KernelLogReader&)>& feed) {
  ++log_;
  KernelLogReader reader([this](const Incident& incident) {
    if (IsRepeat(incident)) {
      ++repeats_;
      return;
    }
    if (incident.page_size_assumed) ++assumed_page_sizes_;
    if (incident.gfp_mask && !incident.gfp_names) ++unnamed_flags_;
    take_(incident, ++incidents_);
  });
  feed(reader);
  const LogTally tally = reader.Finish();

  const auto note = [&](uint64_t count, const char* kind, const char* noun,
                        const std::string& text) {
    if (count != 0)
      notices_.push_back({kind, fmt::format("{}: {} {}", name, CountWithNoun(count, noun), text)});
  };
  note(tally.unread_lines, "unread_lines", "line",
       fmt::format("of the reports could not be read, or not to the end; the first is line {}",
                   tally.first_unread_line));
  note(tally.incomplete, "incomplete_report", "report",
       "had no start or no end: the log is cut or filtered, or the kernel printed no more");
  note(tally.interleaved, "interleaved_reports", "report",
       "came mixed with others, and may have another's figures of the same moment");
  note(tally.suppressed, "suppressed_reports", "report",
       "never reached the log, because of the kernel's rate limit");
  note(tally.stray_dumps, "stray_mem_info", "Mem-Info dump",
       "belonged to no kill and no failure, as that of SysRq-m or of a stall does");
  note(tally.rows_left_out, "rows_left_out", "row",
       "passed the limit of 100,000 tasks and caches or 4,096 zones in one report");
  return tally.is_kernels;
}

bool OomLogs::Read(InputFile file) {
  file = AsUtf8(std::move(file));
  return ReadOne(file.name(), [&file](KernelLogReader& reader) { reader.Feed(file); });
}

bool OomLogs::Read(std::span<Capture> segments) {
  bool found = false;
  // Each snapshot has the lines that are new since the one before.
  ReadOne(segments.front().name(), [&](KernelLogReader& reader) {
    for (Capture& segment : segments) {
      segment.ForEachSnapshot([&](const Snapshot& snapshot) {
        const std::string* log = snapshot.Find("kernel_log");
        if (log == nullptr) return;
        found = true;
        reader.Feed(*log);
        reader.Feed("\n");
      });
    }
  });
  for (Capture& segment : segments) {
    segment.ForEachImportedFile([&](InputFile file) { found = Read(std::move(file)) || found; });
  }
  return found;
}

std::vector<Notice> OomLogs::notices() const {
  std::vector<Notice> notices = notices_;
  if (repeats_ != 0) {
    notices.push_back({"repeated_incidents", CountWithNoun(repeats_, "report") +
                                                 " repeated an incident of an earlier log; each "
                                                 "incident is shown once"});
  }
  if (assumed_page_sizes_ != 0) {
    notices.push_back({"assumed_page_size", "the page size is not stated or implied in " +
                                                CountWithNoun(assumed_page_sizes_, "report") +
                                                "; 4,096 bytes is assumed"});
  }
  if (unnamed_flags_ != 0) {
    notices.push_back({"gfp_unnamed", "the GFP flags of " +
                                          CountWithNoun(unnamed_flags_, "report") +
                                          " stay a number: their bits vary by release, which the "
                                          "log does not name; include its \"Linux version\" line"});
  }
  return notices;
}

}  // namespace kmem
