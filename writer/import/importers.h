#pragma once

#include <string>
#include <string_view>

#include "kmem/writer/decode/tracepoint_format.h"
#include "kmem/writer/import/import.h"

// One pair of functions for each kind of input. import.cc lists them.
namespace kmem {

// An importer gives `facts` to the sink before the first event. What it adds later is sent for it.
struct ImportJob {
  const InputFile& file;
  const ImportOptions& options;
  Sink& sink;
  Facts& facts;

  void Note(std::string kind, std::string message) const {
    AddNotice(facts.recording.notices, {std::move(kind), std::move(message)});
  }
  void NoteDamage(std::string message) const { Note(kInputDamaged, std::move(message)); }
  void NoteClockInTicks() const {
    Note("clock_in_ticks",
         "the trace's clock counts ticks, which are shown as nanoseconds; the order of events is "
         "right, but durations are not");
  }
  void NoteStrayStacks(uint64_t count) const {
    Note("stray_stacks", std::to_string(count) + " stack traces follow no event, and are left out");
  }
  Error Failure(std::string_view cause) const {
    return Error{file.name() + ": " + std::string(cause)};
  }
};

// `start` is the first 64 KiB of the file.
bool StartsAsPerfData(std::string_view start);
void ImportPerfData(const ImportJob& job);

bool StartsAsTraceDat(std::string_view start);
void ImportTraceDat(const ImportJob& job);

// The text may come after any amount of other lines.
bool HoldsFtraceText(const InputFile& file);
void ImportFtraceText(const ImportJob& job);

}  // namespace kmem
