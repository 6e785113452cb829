#include "kmem/cli/redact/redaction.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "kmem/cli/redact/allow_list.h"
#include "kmem/cli/redact/event_redactor.h"
#include "kmem/cli/redact/redacted_facts.h"
#include "kmem/cli/redact/redacted_notices.h"
#include "kmem/cli/redact/redacted_scan.h"
#include "kmem/cli/redact/redacted_snapshots.h"
#include "kmem/cli/redact/task_records.h"
#include "kmem/cli/redact/time_cut.h"

namespace kmem {
namespace {

bool MayHaveHeldEvents(const Damage& damage) {
  return damage.events != 0 || damage.member.empty() ||
         damage.member.find("-carried-") != std::string::npos;
}

class Redaction {
 public:
  Redaction(Capture& capture, TimeRange range, const Keep& keep, Sink& sink)
      : capture_(capture),
        keep_(keep),
        sink_(sink),
        cut_(CutByTime(capture, range)),
        facts_(RedactFacts(cut_.facts, keep, stand_ins_, tally_)) {}

  RedactionResult Run() {
    // The symbols and the history come before the events, and only the events tell which are used.
    TaskRecords tasks;
    uint64_t events = 0;
    ForEachRedactedBatch([&](const Batch& batch, bool carried) {
      tasks.Note(batch);
      if (!carried) events += batch.events.size();
    });
    const size_t unnamed = code_.unnamed();

    SendFacts();
    sink_.AddSchemas(events_.schemas());
    if (data_.layout()) sink_.SetPageLayout(*data_.layout());
    const SymbolListing listing = code_.MakeListing();
    sink_.AddSymbols(listing);
    SendHistory(tasks);
    ForEachRedactedBatch([&](const Batch& batch, bool carried) {
      carried ? sink_.AddCarried(batch) : sink_.AddEvents(batch);
    });
    SendScan();
    SendRedactedSnapshots(capture_, cut_.range, stand_ins_, code_, tally_, sink_);
    SendObjects();
    SendFacts();  // With any damage that has been met since.

    if (capture_.has_imported_files()) tally_.Removed("imported files");
    if (cut_.cuts_start() || cut_.cuts_end()) tally_.Removed("the events outside --time");
    if (capture_.stored_bytes().symbols != 0) tally_.Removed("the kernel symbols that are unused");
    if (facts_.recording.carried) tally_.Remains("what was outstanding at the start");
    if (!events_.schemas().empty()) {
      tally_.Replaced("every address of the kernel's code and data, by a made-up one");
      tally_.Remains(fmt::format(
          "{} events, with their times, pids, CPUs, sizes, flags, pfns and kernel stacks", events));
      tally_.Remains(fmt::format("the names of {} kernel functions", listing.symbols.size()));
    }
    return {std::move(tally_), unnamed};
  }

 private:
  void ForEachRedactedBatch(const std::function<void(const Batch&, bool carried)>& visit) {
    bool carried = true;
    const Capture::BatchVisitor redact = [&](const Batch& batch, const Batch* /*next*/) {
      events_.Redact(batch, carried ? TimeRange() : cut_.range,
                     [&](const Batch& redacted) { visit(redacted, carried); });
    };
    for (const Batch& batch : cut_.carried) redact(batch, nullptr);
    if (!cut_.cuts_start()) capture_.ForEachCarriedBatch(redact);
    carried = false;
    capture_.ForEachBatch(redact, cut_.range);
  }

  void SendFacts() {
    facts_.recording.notices = RedactNotices(capture_, tally_);
    if (facts_.recording.carried) {
      std::erase_if(facts_.recording.notices,
                    [](const Notice& notice) { return notice.kind == "earlier_segments"; });
      facts_.recording.notices.push_back(
          {"earlier_segments",
           "this is a piece of a recording; of what was allocated before it, it has only what was "
           "still outstanding, which counts in the suspects, `leaks`, `timeline` and `stat "
           "--live`"});
    }
    sink_.SetFacts(facts_);
  }

  void SendHistory(const TaskRecords& tasks) {
    std::vector<HistoryRecord> records;
    code_.AppendModuleRecords(keep_, stand_ins_, records);
    if (!records.empty()) tally_.Remains("the names, sizes and build-ids of the loaded modules");
    tasks.AppendTo(records, capture_.history(), stand_ins_);
    // The kernel reports a loss only at its next write, so a later one may concern the piece too.
    for (const History::TimedLoss& timed : capture_.history().losses()) {
      if (timed.time_ns >= cut_.range.first_ns) records.push_back({timed.time_ns, timed.loss});
    }
    // The new capture is whole, and must not be trusted more for that.
    if (std::any_of(capture_.damage().begin(), capture_.damage().end(), MayHaveHeldEvents)) {
      const uint64_t end_ns = capture_.time_span().value_or(TimeRange{0, 0}).last_ns;
      records.push_back({std::min(end_ns, cut_.range.last_ns), Loss{kUnknownCpu}});
    }
    std::set<std::pair<uint64_t, uint64_t>> order;
    for (size_t i = 0; i < records.size(); ++i) order.emplace(records[i].time_ns, i);
    // The writer adds checkpoints only between calls.
    constexpr size_t kRecordsAtOnce = 8192;
    std::vector<HistoryRecord> some;
    for (const auto& [time_ns, index] : order) {
      some.push_back(std::move(records[static_cast<size_t>(index)]));
      if (some.size() == kRecordsAtOnce) sink_.AddHistory(std::exchange(some, {}));
    }
    sink_.AddHistory(some);
  }

  void SendScan() {
    if (!capture_.has_scan()) return;
    if (cut_.cuts_end()) return tally_.Removed("the scan, which came after --time");
    tally_.Remains("what the scan found, with the names of the variables that hold objects");
    capture_.ForEachScanPart([&](const ScanPart& part) {
      sink_.AddScan(RedactScanPart(part, code_, data_, stand_ins_));
    });
  }

  void SendObjects() {
    std::set<std::string> listed;
    for (const ObjectInfo& old : capture_.objects()) {
      ObjectInfo info{old.id, stand_ins_.FileOf(old.path), old.kind};
      std::optional<std::string> bytes;
      if (old.content != ObjectContent::kNone && keep_.binaries) {
        bytes = capture_.ReadObject(old.id, old.content);
        tally_.Remains("binaries, with any names and paths inside them (--keep binaries)");
      } else if (old.content != ObjectContent::kNone) {
        tally_.Removed("binaries");
      }
      if (!HasOnly(old.id, ":") || (!bytes && !(keep_.paths && listed.insert(old.id).second))) {
        continue;
      }
      if (bytes) {
        info.content = old.content;
        info.size = bytes->size();
      }
      const uint64_t handle = sink_.BeginObject(info);
      for (size_t at = 0; bytes && at < bytes->size(); at += kObjectPartBytes) {
        sink_.AddObjectPart(handle, std::string_view(*bytes).substr(at, kObjectPartBytes));
      }
    }
  }

  Capture& capture_;
  Keep keep_;
  Sink& sink_;
  Tally tally_;
  StandIns stand_ins_{keep_, tally_};
  TimeCut cut_;
  Facts facts_;
  CodeMap code_{capture_};
  DataMap data_{capture_.name(), cut_.facts.recording, capture_.page_layout()};
  EventRedactor events_{capture_, code_, data_, stand_ins_, tally_};
};

}  // namespace

RedactionResult Redact(Capture& capture, TimeRange range, const Keep& keep, Sink& sink) {
  return Redaction(capture, range, keep, sink).Run();
}

}  // namespace kmem
