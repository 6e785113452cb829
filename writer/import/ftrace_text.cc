// Finds trace text in a file. Each line of it then reads
//   PREFIX HEADER EVENT: FIELDS
// whose parts are in format/line_prefix.h, decode/trace_header.h, decode/trace_line.h and
// ftrace_body.h.
#include <algorithm>

#include "kmem/format/text.h"
#include "kmem/io/text_wrappers.h"
#include "kmem/writer/import/ftrace_importer.h"

namespace kmem {
namespace {

// `atrace -z` and Perfetto's ctrace: a line "TRACE:", and then a zlib stream.
std::optional<uint64_t> FindAtraceStream(std::string_view start) {
  for (const std::string_view mark : {"TRACE:\n", "TRACE:\r\n"}) {
    const size_t at = start.find(mark);
    if (at == std::string_view::npos) continue;
    const std::string_view stream = start.substr(at + mark.size());
    if (stream.size() >= 2 && stream[0] == 0x78 &&
        (0x7800 + static_cast<uint8_t>(stream[1])) % 31 == 0) {
      return at + mark.size();
    }
  }
  return std::nullopt;
}

// systrace's and Perfetto's JSON have the text as one string.
std::optional<uint64_t> FindSystemTraceEvents(const InputFile& file, std::string_view start) {
  constexpr std::string_view kKey = "\"systemTraceEvents\"";
  constexpr size_t kStep = size_t{1} << 16;
  constexpr size_t kOverlap = 64;
  if (!Trim(start).starts_with('{')) return std::nullopt;
  for (uint64_t offset = 0; offset < file.size(); offset += kStep) {
    const std::string piece = file.Read(offset, kStep + kOverlap);
    const size_t key = piece.find(kKey);
    if (key >= kStep) continue;
    const size_t value = piece.find_first_not_of(": \t\r\n", key + kKey.size());
    if (value != std::string::npos && piece[value] == '"') return offset + value + 1;
  }
  return std::nullopt;
}

std::string StartOfTraceFile(const InputFile& file) { return file.Read(0, 512); }

void ImportUnwrapped(const ImportJob& job, const Input& text) {
  if (text.damage) {
    const std::string message =
        text.damage->message + "; copy it again, with `adb exec-out` and not `adb shell`";
    if (text.file.size() == 0) throw job.Failure(message);
    job.NoteDamage(message);
  }
  ImportTraceLines({text.file, job.options, job.sink, job.facts}, SurveyTrace(text.file));
}

}  // namespace

bool HoldsFtraceText(const InputFile& file) {
  const std::string start = StartOfTraceFile(file);
  if (FindAtraceStream(start) || FindSystemTraceEvents(file, start)) return true;
  // A tar may hold text too, but its first block is mostly NULs. A serial log has a few.
  constexpr int kMostNulsAtStart = 128;
  constexpr uint64_t kMostNuls = 4096;
  if (std::count(start.begin(), start.end(), '\0') > kMostNulsAtStart) return false;
  FtraceReader reader(file);
  while (const TextLine* line = reader.Next()) {
    if (line->entry || line->text.starts_with("# tracer: ")) return true;
    if (reader.nuls() > kMostNuls) break;
  }
  return false;
}

void ImportFtraceText(const ImportJob& job) {
  const std::string start = StartOfTraceFile(job.file);
  if (const std::optional<uint64_t> stream = FindAtraceStream(start)) {
    ImportUnwrapped(job, FromZlib(job.file, *stream));
  } else if (const std::optional<uint64_t> string = FindSystemTraceEvents(job.file, start)) {
    ImportUnwrapped(job, FromJsonString(job.file, *string));
  } else if (const TraceHabits habits = SurveyTrace(job.file); habits.quoted_printable) {
    ImportUnwrapped(job, FromQuotedPrintable(job.file));
  } else {
    ImportTraceLines(job, habits);
  }
}

}  // namespace kmem
