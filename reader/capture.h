#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/batch.h"
#include "kmem/format/facts.h"
#include "kmem/format/history.h"
#include "kmem/format/kernel_symbols.h"
#include "kmem/format/object.h"
#include "kmem/format/page_layout.h"
#include "kmem/format/schema.h"
#include "kmem/format/totals.h"
#include "kmem/io/input.h"

namespace kmem {

class EventSieve;
struct ScanPart;
struct SieveFindings;

struct TimeRange {
  uint64_t first_ns = 0;
  uint64_t last_ns = UINT64_MAX;  // Inclusive.

  bool Contains(uint64_t time_ns) const { return time_ns >= first_ns && time_ns <= last_ns; }
};

// Something that could not be read.
struct Damage {
  std::string file;
  std::string member;  // Empty if not even its name is left.
  std::string problem;
  uint64_t events = 0;  // How many it is known to have held.
};

// Bytes of the file by what they hold.
struct StoredBytes {
  uint64_t events = 0;
  uint64_t history = 0;
  uint64_t symbols = 0;
  uint64_t objects = 0;
  uint64_t total = 0;
};

// Whether the file starts as a tar does, or is a capture that has lost its start.
bool LooksLikeCapture(const InputFile& file);

// One capture, or several segments of one recording as a single timeline. Large members are read
// when first asked for. What is damaged is left out and noted, so ask for notices() last.
class Capture {
 public:
  // Both throw Error for what is no capture, needs a newer reader or passes a limit.
  static Capture Open(const std::string& path);
  explicit Capture(std::vector<Input> segments);
  Capture(Capture&&) noexcept;
  Capture& operator=(Capture&&) noexcept;
  ~Capture();

  const std::string& name() const;
  uint64_t format_version() const;
  const Facts& facts() const;
  const SchemaSet& schemas() const;
  const std::optional<PageLayout>& page_layout() const;
  // It reads tasks or mappings when first asked about them, and throws Error if they pass a limit.
  const History& history() const;

  // For facts that the user supplies; the file is not changed.
  void OverrideFacts(Facts facts);
  void OverridePageLayout(PageLayout layout);

  const std::vector<SymbolListing>& Symbols();
  // They name the same addresses, but a segment's listing lacks what an earlier one has. An
  // absolute symbol with the name below marks where such a stretch began.
  const std::vector<SymbolListing>& DistinctSymbols();
  static constexpr std::string_view kOmittedSymbols = "(omitted)";
  // The text of each listing, unparsed and so unchecked, for a caller that needs a few lines. It is
  // empty for several segments, and once Symbols() has been called.
  struct SymbolText {
    uint64_t time_ns = 0;
    std::string text;
  };
  const std::vector<SymbolText>& SymbolTexts();

  // Those of the start and the end of each segment, as they were stored and without dumps.
  const std::vector<Snapshot>& Snapshots();
  // The same one at a time.
  void ForEachStoredSnapshot(const std::function<void(Snapshot& snapshot)>& visit);
  // Only those of the first segment that has a start, and of the last that has an end.
  const std::vector<Snapshot>& OuterSnapshots();
  // Every snapshot, those of a series too, in time order. Memory does not grow with their text.
  void ForEachSnapshot(const std::function<void(const Snapshot& snapshot)>& visit);

  // The copies of /proc files, dumps and logs that `import` stored, in the order in which it was
  // given them. Each is unpacked to a temporary file, which has the name that it had then.
  bool has_imported_files() const;
  void ForEachImportedFile(const std::function<void(InputFile file)>& visit);

  // An object with a missing part is listed with ObjectContent::kNone.
  const std::vector<ObjectInfo>& objects() const;
  std::optional<std::string> ReadObject(std::string_view id, ObjectContent content);

  // Calls `visit` in replay order for each chunk that overlaps `range`; a batch may reach outside
  // it. `next` is the batch that follows, or null. Chunks are decoded ahead on other threads.
  using BatchVisitor = std::function<void(const Batch& batch, const Batch* next)>;
  void ForEachBatch(const BatchVisitor& visit, TimeRange range = {});
  // The same, but each chunk passes through a sieve on the thread that decodes it. Each thread
  // has one. This is for the project's own engine.
  using SieveMaker = std::function<std::unique_ptr<EventSieve>()>;
  using SievedBatchVisitor =
      std::function<void(const Batch& batch, const Batch* next, const SieveFindings* findings)>;
  void ForEachSievedBatch(const SieveMaker& make_sieve, const SievedBatchVisitor& visit,
                          TimeRange range);
  // The allocations that were outstanding when the first segment began, as events, if its facts
  // say that it carries them. They are in no count of events, and before time_span().
  void ForEachCarriedBatch(const BatchVisitor& visit);
  // Leaves out the segments before the last gap that lies before `time_ns`, if the segment after it
  // carries what was outstanding, and those after the next gap. Call it before anything else.
  void KeepRunAt(uint64_t time_ns);

  // What a scan of the target's memory found after the last event.
  bool has_scan() const;
  void ForEachScanPart(const std::function<void(const ScanPart& part)>& visit);

  void set_threads(unsigned threads);  // 1 decodes on the caller's thread alone.

  // From the end member where the file is large and seems whole; otherwise counted.
  const EventTotals& Totals();
  // From the first event or the recording's start to the last event or its end.
  std::optional<TimeRange> time_span() const;
  StoredBytes stored_bytes() const;

  // Reads and checks every member, and returns how many there are.
  size_t Verify();
  // Each intact member as it is stored, the mark aside.
  void ForEachMember(const std::function<void(std::string_view name, std::string_view stored)>&);

  // The sum of the counted losses. A loss may also be of unknown size: see history().losses().
  uint64_t lost_events() const;
  bool has_loss() const;
  const std::vector<Damage>& damage() const;
  // No file or imported input is cut short, and no damage has been met so far.
  bool complete() const;
  // The writer's own, then "cut", "damaged", "lost" and "late". An importer marks an input that
  // was cut or damaged with the kind "input_damaged".
  std::vector<Notice> notices() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
