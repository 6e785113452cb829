#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kmem/format/history.h"
#include "kmem/format/sink.h"
#include "kmem/format/symbol_sources.h"
#include "kmem/writer/objects/object_policy.h"

namespace kmem {

struct ArchiveOptions {
  enum class Mode {
    kLive,     // The events are happening on this machine: take the files that are mapped.
    kOffline,  // They were recorded elsewhere or earlier: take a file only if its build-id matches.
  };

  Mode mode = Mode::kLive;
  ObjectPolicy policy = ObjectPolicy::kDefault;
  SymbolSources sources;  // Of these, vmlinux, symfs and buildid_dir are used.
  // For a capture that is being extended: what it holds already, and its history, which must
  // outlive the sink.
  std::vector<ObjectInfo> stored;
  const History* history = nullptr;
};

// Stands between a source and a CaptureWriter. It fills in the object_id of Mapping records, and
// stores each binary that a stack, call site or sample touches, once.
//
// A source that knows a build-id (perf.data does) puts it in object_id, and it is kept. A
// ModuleLoad needs no path. The sink has no thread of its own.
class ArchivingSink : public ForwardingSink {
 public:
  ArchivingSink(Sink& next, const ArchiveOptions& options);
  ~ArchivingSink() override;

  // Opens the file that is mapped, before the process or the file goes. Call it as soon as the
  // kernel reports a mapping, from any thread, and pass the same mapping to AddHistory later. It
  // needs the mapping's device and inode, and costs one lookup for a file that it has seen.
  void Hold(const Mapping& mapping);

  // Does a millisecond or a few of copying. Returns whether more is waiting.
  bool CopySome();

  // Goes on in a new segment, where each binary is stored again when it is next touched. Call
  // Finish first, which finishes the old segment, and then describe the new one through this sink.
  void StartSegment(Sink& next);

  void SetFacts(const Facts& facts) override;
  void AddSchemas(std::span<const Schema> schemas) override;
  void AddSymbols(const SymbolListing& listing) override;
  void AddHistory(std::span<const HistoryRecord> records) override;
  void AddEvents(const Batch& batch) override;
  void AddCarried(const Batch& batch) override;
  // Copies all that is still waiting, and notes in the facts what was taken on trust.
  void Finish() override;

  // Files that were refused or could not be read, for the user to see at once.
  std::vector<Notice> notices() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
