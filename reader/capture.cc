#include "kmem/reader/capture.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <thread>

#include "kmem/format/notice_kinds.h"
#include "kmem/format/scan.h"
#include "kmem/reader/capture_notices.h"
#include "kmem/reader/chunk_replay.h"
#include "kmem/reader/history_index.h"
#include "kmem/reader/segment.h"
#include "kmem/reader/snapshot_reader.h"
#include "kmem/reader/symbol_reader.h"

namespace kmem {
namespace {

// Counting this much takes a few milliseconds, and finds damage that the stated totals would hide.
constexpr uint64_t kEventBytesWorthCounting = uint64_t{2} << 20;
// The lifetime engine is the slower side once two threads decode for it.
constexpr unsigned kMostUsefulThreads = 3;

void SortSegments(Segments& segments) {
  const auto name = [](const auto& segment) { return segment->store().file().name(); };
  const auto number = [](const auto& segment) { return segment->facts().recording.segment; };
  for (const auto& segment : segments) {
    if (!number(segment)) {
      throw Error(name(segment) + ": is no segment of a rotated recording; report on it by itself");
    }
    const Recording& recording = segment->facts().recording;
    const Recording& first = segments.front()->facts().recording;
    if (recording.id != first.id || recording.sampling != first.sampling) {
      throw Error(fmt::format("{}: is of another recording than {}; report on each by itself",
                              name(segment), name(segments.front())));
    }
  }
  std::sort(segments.begin(), segments.end(),
            [&](const auto& a, const auto& b) { return number(a) < number(b); });
  for (size_t i = 1; i < segments.size(); ++i) {
    if (number(segments[i]) != number(segments[i - 1])) continue;
    throw Error(fmt::format("{}: is the same segment as {}; name each once", name(segments[i]),
                            name(segments[i - 1])));
  }
}

bool FollowsWithoutGap(const Segment& earlier, const Segment& later) {
  return later.facts().recording.segment == earlier.facts().recording.segment.value_or(0) + 1 &&
         earlier.stated_totals();
}

void AddChunks(Segment& segment, MemberKind kind, std::vector<ChunkLocation>& chunks) {
  for (Member& member : segment.store().members()) {
    if (member.name.kind == kind) chunks.push_back({&segment.store(), &member});
  }
}

void ReplayCarried(Segment& segment, const SchemaSet& schemas, const Capture::BatchVisitor& visit) {
  std::vector<ChunkLocation> chunks;
  AddChunks(segment, MemberKind::kCarried, chunks);
  std::erase_if(chunks, [](const ChunkLocation& chunk) { return chunk.member->damaged; });
  ReplayChunks(chunks, schemas, 1, nullptr,
               [&](const Batch& batch, const Batch* next, const SieveFindings* /*findings*/) {
                 visit(batch, next);
               });
}

void ReadStoredSnapshots(Segment& segment, const std::function<void(Snapshot& snapshot)>& visit) {
  DescriptionBudget budget(segment.store().file().name());
  for (Member& member : segment.store().members()) {
    if (member.name.kind != MemberKind::kSnapshot) continue;
    Snapshot snapshot;
    const bool intact = segment.Read(member, [&](const std::string& text) {
      snapshot = DecodeJson<Snapshot>(text);
      budget.Add(text.size());
    });
    budget.Check();
    if (intact) visit(snapshot);
  }
}

// The snapshots of the first segment in the range that has one of that phase.
template <typename Iterator>
Iterator FindSnapshots(Iterator first, Iterator end, Snapshot::Phase phase,
                       std::vector<Snapshot>& found) {
  return std::find_if(first, end, [&](const auto& segment) {
    found.clear();
    ReadStoredSnapshots(*segment,
                        [&](Snapshot& snapshot) { found.push_back(std::move(snapshot)); });
    return std::any_of(found.begin(), found.end(),
                       [&](const Snapshot& snapshot) { return snapshot.phase == phase; });
  });
}

}  // namespace

struct Capture::State {
  Segments segments;
  std::string name;
  Facts facts;
  SchemaSet schemas;
  std::optional<PageLayout> page_layout;
  HistoryIndex history_index;
  History history;
  std::vector<ObjectInfo> objects;
  std::vector<ChunkLocation> chunks;
  std::vector<Notice> gaps;
  std::vector<Notice> unread;  // Those of `gaps` that are about files which were left out.
  unsigned threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMostUsefulThreads);

  SymbolReader symbols{segments};
  std::optional<std::vector<Snapshot>> snapshots;
  std::optional<std::vector<Snapshot>> outer_snapshots;
  std::optional<EventTotals> totals;
  size_t damage_when_counted = 0;
  std::vector<Damage> damage;

  // A crash just after a rotation leaves a last segment that does not yet say what it is, or that
  // holds only zeros. That must not keep NAME.*.kmem from being read.
  void OpenSegments(std::vector<Input> inputs) {
    constexpr uint64_t kTarHeaderBytes = 512;
    for (Input& input : inputs) {
      const std::string file = input.file.name();
      std::unique_ptr<Segment> segment;
      if (inputs.size() == 1 ||
          (input.file.size() >= kTarHeaderBytes && LooksLikeCapture(input.file))) {
        segment = std::make_unique<Segment>(std::move(input),
                                            segments.empty() ? nullptr : segments.back().get());
      }
      if (inputs.size() == 1 || (segment && segment->has_facts())) {
        segments.push_back(std::move(segment));
      } else {
        gaps.push_back({"cut", file +
                                   ": is left out, because it is no capture, or is cut or damaged "
                                   "before it says which segment it is; if its recorder finished, "
                                   "copy it again"});
      }
    }
    if (segments.empty()) throw Error(gaps.front().message);
    if (inputs.size() > 1) SortSegments(segments);
    unread = gaps;
  }

  void Index() {
    Segment& first = *segments.front();
    name = first.store().file().name();
    facts = first.facts();
    if (first.store().requires_sampling() && !facts.recording.sampling) {
      throw Error(name + ": is a sample, and the facts that say which are gone; copy it again");
    }
    if (facts.recording.segment.value_or(0) != 0) {
      gaps.push_back(EarlierSegmentsNotice(name, facts.recording));
    }
    if (facts.recording.carried) history_index.AddPrehistory(first);
    const Segment* earlier = nullptr;
    for (const auto& segment : segments) {
      AddDescription(*segment);
      if (earlier != nullptr) NoteGap(*earlier, *segment);
      history_index.Add(*segment);
      AddChunks(*segment, MemberKind::kEvents, chunks);
      earlier = segment.get();
    }
    history = History(std::bind_front(&HistoryIndex::Read, &history_index));
    ListObjects();
  }

  void AddDescription(const Segment& segment) {
    const Recording& later = segment.facts().recording;
    facts.recording.end_ns = later.end_ns;
    facts.recording.grace_start_ns = later.grace_start_ns;
    for (const Notice& notice : later.notices) AddNotice(facts.recording.notices, notice);
    for (const Schema& schema : segment.schemas().all()) {
      if (const Schema* known = schemas.Find(schema.id); known != nullptr && *known != schema) {
        throw Error(
            fmt::format("{}: describes {} unlike an earlier segment; report on it by itself",
                        segment.store().file().name(), schema.name));
      }
      schemas.Add(schema);
    }
    if (segment.page_layout()) page_layout = segment.page_layout();
  }

  // Events between two segments are gone if one between is missing, or the earlier is cut short.
  void NoteGap(const Segment& earlier, const Segment& later) {
    const uint32_t first_missing = earlier.facts().recording.segment.value_or(0) + 1;
    const uint32_t resumed = later.facts().recording.segment.value_or(0);
    if (FollowsWithoutGap(earlier, later)) return;
    // The earlier segment's own events keep their names.
    const uint64_t after_events = chunks.empty() ? 0 : chunks.back().member->name.arguments[2] + 1;
    history_index.Add(
        {std::max(after_events, earlier.facts().recording.end_ns.value_or(0)), Gap{}});
    history_index.Add({later.facts().recording.start_ns.value_or(0), Loss{.cpu = kUnknownCpu}});
    if (resumed == first_missing) return;
    gaps.push_back(
        {"segment_gap", fmt::format("the segments between {} and {} are missing",
                                    earlier.store().file().name(), later.store().file().name())});
  }

  // Each id once for each content, and with kNone only if there is no other.
  void ListObjects() {
    std::set<std::pair<std::string_view, ObjectContent>> listed;
    std::set<std::string_view> ids;
    for (const bool stored : {true, false}) {
      for (const auto& segment : segments) {
        for (const Segment::StoredObject& object : segment->objects()) {
          const ObjectInfo& info = object.info;
          if (object.whole() != stored) continue;
          const bool new_id = ids.insert(info.id).second;
          if (stored ? !listed.emplace(info.id, info.content).second : !new_id) continue;
          objects.push_back(info);
          if (!stored) objects.back().content = ObjectContent::kNone;
        }
      }
    }
  }

  std::optional<EventTotals> StatedTotals() const {
    EventTotals sum;
    for (const auto& segment : segments) {
      if (!segment->stated_totals()) return std::nullopt;
      sum.Add(*segment->stated_totals());
    }
    return sum;
  }
};

Capture Capture::Open(const std::string& path) {
  std::vector<Input> inputs;
  inputs.push_back(OpenInput(path));
  return Capture(std::move(inputs));
}

Capture::Capture(std::vector<Input> segments) : state_(std::make_unique<State>()) {
  State& state = *state_;
  if (segments.empty()) throw UsageError("no capture was named");
  state.OpenSegments(std::move(segments));
  state.Index();
}

void Capture::KeepRunAt(uint64_t time_ns) {
  Segments& all = state_->segments;
  auto first = all.begin();
  auto end = first + 1;
  for (; end != all.end(); ++end) {
    const Recording& recording = (*end)->facts().recording;
    if (FollowsWithoutGap(**(end - 1), **end) || !recording.carried) continue;
    if (recording.start_ns.value_or(0) > time_ns) break;
    first = end;
  }
  if (first == all.begin() && end == all.end()) return;
  const Notice left_out{
      "segments_left_out",
      fmt::format("segments are missing between those that were given, so only the {} from {} on "
                  "are read; name the others by themselves",
                  end - first, (*first)->store().file().name())};
  auto kept = std::make_unique<State>();
  kept->segments.assign(std::make_move_iterator(first), std::make_move_iterator(end));
  kept->threads = state_->threads;
  kept->gaps = state_->unread;
  kept->gaps.push_back(left_out);
  kept->unread = state_->unread;
  kept->Index();
  // The user may have supplied these.
  kept->facts.target = state_->facts.target;
  kept->page_layout = state_->page_layout;
  state_ = std::move(kept);
}

Capture::Capture(Capture&&) noexcept = default;
Capture& Capture::operator=(Capture&&) noexcept = default;
Capture::~Capture() = default;

const std::string& Capture::name() const { return state_->name; }
// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it is a fact about the file.
uint64_t Capture::format_version() const { return kFormatVersion; }
const Facts& Capture::facts() const { return state_->facts; }
const SchemaSet& Capture::schemas() const { return state_->schemas; }
const std::optional<PageLayout>& Capture::page_layout() const { return state_->page_layout; }
const History& Capture::history() const { return state_->history; }
const std::vector<ObjectInfo>& Capture::objects() const { return state_->objects; }
void Capture::OverrideFacts(Facts facts) { state_->facts = std::move(facts); }
void Capture::OverridePageLayout(PageLayout layout) { state_->page_layout = std::move(layout); }
void Capture::set_threads(unsigned threads) { state_->threads = std::max(threads, 1U); }

const std::vector<SymbolListing>& Capture::Symbols() { return state_->symbols.All(); }
const std::vector<Capture::SymbolText>& Capture::SymbolTexts() { return state_->symbols.Texts(); }

const std::vector<SymbolListing>& Capture::DistinctSymbols() {
  return state_->symbols.Distinct(history());
}

const std::vector<Snapshot>& Capture::Snapshots() {
  if (state_->snapshots) return *state_->snapshots;
  std::vector<Snapshot> snapshots;
  ReadAllMembers(state_->segments, MemberKind::kSnapshot,
                 [&](Segment& /*segment*/, const Member& /*member*/, std::string& text) {
                   snapshots.push_back(DecodeJson<Snapshot>(text));
                   return text.size();
                 });
  return state_->snapshots.emplace(std::move(snapshots));
}

void Capture::ForEachStoredSnapshot(const std::function<void(Snapshot& snapshot)>& visit) {
  for (const auto& segment : state_->segments) ReadStoredSnapshots(*segment, visit);
}

const std::vector<Snapshot>& Capture::OuterSnapshots() {
  const Segments& segments = state_->segments;
  if (segments.size() == 1) return Snapshots();
  if (state_->outer_snapshots) return *state_->outer_snapshots;
  std::vector<Snapshot> outer;
  std::vector<Snapshot> last;
  const auto with_start =
      FindSnapshots(segments.begin(), segments.end(), Snapshot::Phase::kStart, outer);
  const auto with_end =
      FindSnapshots(segments.rbegin(), segments.rend(), Snapshot::Phase::kEnd, last);
  if (with_start == segments.end()) outer.clear();
  if (with_end != segments.rend() && std::prev(with_end.base()) != with_start) {
    outer.insert(outer.end(), last.begin(), last.end());
  }
  return state_->outer_snapshots.emplace(std::move(outer));
}

void Capture::ForEachSnapshot(const std::function<void(const Snapshot& snapshot)>& visit) {
  for (const auto& segment : state_->segments) SnapshotReader(*segment).ForEachSnapshot(visit);
}

bool Capture::has_imported_files() const {
  for (const auto& segment : state_->segments) {
    for (const Member& member : segment->store().members()) {
      if (member.name.kind == MemberKind::kDump && member.name.arguments[0] == 0) return true;
    }
  }
  return false;
}

void Capture::ForEachImportedFile(const std::function<void(InputFile file)>& visit) {
  for (const auto& segment : state_->segments) SnapshotReader(*segment).ForEachImportedFile(visit);
}

std::optional<std::string> Capture::ReadObject(std::string_view id, ObjectContent content) {
  for (const auto& segment : state_->segments) {
    for (const Segment::StoredObject& object : segment->objects()) {
      if (object.info.id != id || object.info.content != content) continue;
      if (auto bytes = segment->ReadObject(object)) return bytes;
    }
  }
  return std::nullopt;
}

void Capture::ForEachBatch(const BatchVisitor& visit, TimeRange range) {
  ForEachSievedBatch(
      nullptr,
      [&](const Batch& batch, const Batch* next, const SieveFindings*) { visit(batch, next); },
      range);
}

void Capture::ForEachSievedBatch(const SieveMaker& make_sieve, const SievedBatchVisitor& visit,
                                 TimeRange range) {
  std::vector<ChunkLocation> chosen;
  for (const ChunkLocation& chunk : state_->chunks) {
    const std::vector<uint64_t>& stated = chunk.member->name.arguments;
    if (!chunk.member->damaged && stated[1] <= range.last_ns && stated[2] >= range.first_ns) {
      chosen.push_back(chunk);
    }
  }
  ReplayChunks(chosen, state_->schemas, state_->threads, make_sieve, visit);
}

void Capture::ForEachCarriedBatch(const BatchVisitor& visit) {
  if (facts().recording.carried) ReplayCarried(*state_->segments.front(), schemas(), visit);
}

bool Capture::has_scan() const {
  const std::vector<Member>& members = state_->segments.back()->store().members();
  return std::any_of(members.begin(), members.end(),
                     [](const Member& member) { return member.name.kind == MemberKind::kScan; });
}

void Capture::ForEachScanPart(const std::function<void(const ScanPart& part)>& visit) {
  Segment& last = *state_->segments.back();
  for (Member& member : last.store().members()) {
    if (member.name.kind != MemberKind::kScan) continue;
    ScanPart part;
    if (last.Read(member, [&](std::string& content) { part = DecodeScanPart(content); })) {
      visit(part);
    }
  }
}

const EventTotals& Capture::Totals() {
  std::optional<EventTotals>& totals = state_->totals;
  const size_t damaged = damage().size();
  if (!totals && damaged == 0 && stored_bytes().events > kEventBytesWorthCounting) {
    totals = state_->StatedTotals();
  }
  if (!totals || damaged != state_->damage_when_counted) {
    EventTotals counted;
    ForEachBatch([&](const Batch& batch, const Batch* /*next*/) { counted.Add(batch); });
    totals = std::move(counted);
    state_->damage_when_counted = damage().size();
  }
  return *totals;
}

std::optional<TimeRange> Capture::time_span() const {
  const Recording& recording = state_->facts.recording;
  TimeRange span{recording.start_ns.value_or(UINT64_MAX), recording.end_ns.value_or(0)};
  for (const ChunkLocation& chunk : state_->chunks) {
    span.first_ns = std::min(span.first_ns, chunk.member->name.arguments[1]);
    span.last_ns = std::max(span.last_ns, chunk.member->name.arguments[2]);
  }
  if (span.first_ns > span.last_ns) return std::nullopt;
  return span;
}

StoredBytes Capture::stored_bytes() const {
  StoredBytes bytes;
  for (const auto& segment : state_->segments) {
    const uint64_t file_size = segment->store().file().size();
    bytes.total += file_size;
    for (const Member& member : segment->store().members()) {
      const MemberKind kind = member.name.kind;
      const uint64_t size = std::min(member.entry.size, file_size - member.entry.offset);
      if (kind == MemberKind::kEvents) bytes.events += size;
      if (kind == MemberKind::kHistory) bytes.history += size;
      if (kind == MemberKind::kSymbols) bytes.symbols += size;
      if (kind == MemberKind::kObject || kind == MemberKind::kPart) bytes.objects += size;
    }
  }
  return bytes;
}

size_t Capture::Verify() {
  DistinctSymbols();
  ForEachStoredSnapshot([](const Snapshot& /*snapshot*/) {});
  ForEachBatch([](const Batch& /*batch*/, const Batch* /*next*/) {});
  size_t count = 0;
  for (const auto& segment : state_->segments) {
    segment->VerifyPartsAndUnknown();
    ReplayCarried(*segment, schemas(), [](const Batch& /*batch*/, const Batch* /*next*/) {});
    SnapshotReader(*segment).Verify();
    count += 1 + segment->store().members().size();
  }
  return count;
}

void Capture::ForEachMember(
    const std::function<void(std::string_view name, std::string_view stored)>& visit) {
  for (const auto& segment : state_->segments) {
    for (const Member& member : segment->store().members()) {
      if (!member.damaged) visit(member.entry.name, segment->store().ReadStored(member));
    }
  }
}

uint64_t Capture::lost_events() const {
  uint64_t count = 0;
  for (const History::TimedLoss& loss : history().losses()) count += loss.loss.count.value_or(0);
  return count;
}

bool Capture::has_loss() const { return !history().losses().empty(); }

const std::vector<Damage>& Capture::damage() const {
  std::vector<Damage> all;
  for (const auto& segment : state_->segments) {
    const std::vector<Damage>& found = segment->store().damage();
    all.insert(all.end(), found.begin(), found.end());
  }
  // Damage only grows. Leaving an unchanged list alone keeps the caller's iterators valid.
  if (all.size() != state_->damage.size()) state_->damage = std::move(all);
  return state_->damage;
}

bool Capture::complete() const {
  const std::vector<Notice> all = notices();
  return std::none_of(all.begin(), all.end(), IsDamage);
}

std::vector<Notice> Capture::notices() const {
  std::vector<Notice> notices = facts().recording.notices;
  for (const auto& segment : state_->segments) {
    if (segment->input_damage()) notices.push_back(*segment->input_damage());
    if (!segment->has_end()) notices.push_back(CutNotice(segment->store()));
  }
  AddDamageNotices(damage(), notices);
  notices.insert(notices.end(), state_->gaps.begin(), state_->gaps.end());
  if (const auto& sampling = facts().recording.sampling)
    notices.push_back(SampledNotice(*sampling));
  if (has_loss()) notices.push_back(LossNotice(history().losses()));
  const std::optional<EventTotals> totals =
      state_->totals ? state_->totals : state_->StatedTotals();
  if (totals && totals->late != 0) notices.push_back(LateNotice(totals->late));
  return notices;
}

}  // namespace kmem
