#include "kmem/analysis/census/kernel_log.h"

#include <algorithm>
#include <array>
#include <vector>

#include "kmem/analysis/census/incident_cause.h"
#include "kmem/analysis/census/incident_gfp.h"
#include "kmem/analysis/census/incident_sheet.h"
#include "kmem/analysis/census/log_scanner.h"

namespace kmem {

KernelLogReader::KernelLogReader(Take take)
    : take_(std::move(take)),
      reports_([this](Incident& incident) {
        NameOldGfpFlags(incident);
        DrawIncidentSheet(incident);
        FindIncidentCause(incident);
        take_(incident);
      }),
      joiner_([this](const LogMessage& message, const LogPlace& place) {
        reports_.Add(message, place);
      }),
      lines_([this](const LogLine& line) { joiner_.Add(line); }) {}

void KernelLogReader::Feed(const InputFile& file) {
  std::vector<char> buffer(size_t{1} << 18);
  uint64_t offset = 0;
  while (const size_t count = file.ReadAt(offset, buffer)) {
    Feed({buffer.data(), count});
    offset += count;
  }
}

LogTally KernelLogReader::Finish() {
  lines_.Finish();
  joiner_.Flush();
  reports_.Finish();
  return reports_.tally();
}

bool HasLogIncidents(std::string_view text) {
  constexpr std::array<std::string_view, 8> kMarks = {
      "voked oom-killer:",    "ge allocation failure",       "Killed process ",
      "vmalloc error: ",      "vmalloc: allocation failure", "B: Unable to allocate memory",
      "oom-kill:constraint=", "percpu: allocation failed"};
  return std::any_of(kMarks.begin(), kMarks.end(),
                     [text](std::string_view mark) { return TextHas(text, mark); });
}

}  // namespace kmem
