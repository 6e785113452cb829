#include "kmem/writer/import/ftrace_account.h"

#include <fmt/core.h>

namespace kmem {

void FtraceAccount::Report(const ImportJob& job, const TraceOrigins& origins) const {
  if (garbled.count != 0) {
    job.NoteDamage(fmt::format(
        "{} events of the ftrace text are cut or garbled, and are left out; see line {}",
        garbled.count, garbled.first));
  }
  if (withheld.count != 0) {
    job.NoteDamage(
        fmt::format("{} events have \"(ptrval)\" for a pointer, as before the kernel can hash, "
                    "and are left out; see line {}; boot with no_hash_pointers",
                    withheld.count, withheld.first));
  }
  if (other_origins.count != 0) {
    job.Note(
        "other_instances",
        fmt::format("the text holds several traces, which may be of different machines, boots "
                    "or instances; {} is read, and {} events of the others are left out; see "
                    "line {}; give each trace a file of its own",
                    origins.all().front().Describe(), other_origins.count, other_origins.first));
  }
  if (const std::optional<uint64_t> line_number = origins.joined_at()) {
    job.Note(
        "joined_traces",
        fmt::format(
            "another trace starts at line {}, and is read as the next part of the one above; frees "
            "between them are missing; if it is another machine's, give it a file of its own",
            *line_number));
  }
  if (const std::optional<uint64_t> line_number = origins.steps_back_at()) {
    job.Note(
        "joined_traces",
        fmt::format("time goes back at line {}, and the events are put in time order as one trace; "
                    "if another machine's or boot's starts there, give it a file of its own",
                    *line_number));
  }
  if (foreign.count != 0) {
    job.Note("skipped_lines",
             fmt::format("{} lines of the ftrace text are no events, and are left out; see line {}",
                         foreign.count, foreign.first));
  }
  if (entries_promised > entries) {
    job.Note(
        "missing_lines",
        fmt::format(
            "the ftrace text's header counts {} entries, but {} follow: it was cut or filtered",
            *entries_promised, entries));
  }
  if (stray_stacks != 0) job.NoteStrayStacks(stray_stacks);
}

}  // namespace kmem
