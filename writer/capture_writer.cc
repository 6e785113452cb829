#include "kmem/writer/capture_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "kmem/format/bytes.h"
#include "kmem/format/chunk.h"
#include "kmem/format/compression.h"
#include "kmem/format/history.h"
#include "kmem/format/history_codec.h"
#include "kmem/format/json_members.h"
#include "kmem/format/limits.h"
#include "kmem/format/member.h"
#include "kmem/format/scan.h"
#include "kmem/format/series_codec.h"
#include "kmem/format/text.h"
#include "kmem/writer/tar_writer.h"

namespace kmem {
namespace {

constexpr size_t kFewestRecordsBetweenCheckpoints = 4096;
// Damage to a series reaches as far as its next member that stands alone.
constexpr uint64_t kSeriesMembersPerWhole = 128;
constexpr uint64_t kDumpPieceBytes = uint64_t{4} << 20;

// No less than `text` takes in JSON, where a byte may need six, or as an edit.
uint64_t MostEncodedBytes(std::string_view text) {
  const auto escaped = std::count_if(text.begin(), text.end(), [](unsigned char c) {
    return c < ' ' || c > '~' || c == '"' || c == '\\';
  });
  return text.size() + 5 * static_cast<uint64_t>(escaped) + 32;
}

int CompressionLevel(CaptureWriter::Effort effort) {
  switch (effort) {
    case CaptureWriter::Effort::kScratch:
      return -5;
    case CaptureWriter::Effort::kRecording:
      return 1;
    case CaptureWriter::Effort::kArchive:
      break;
  }
  return 9;
}

// A second copy of the whole text would be the peak of a recorder's memory.
std::string CompressSymbols(const KernelSymbols& symbols, Compressor& compressor, int level,
                            size_t& total) {
  constexpr size_t kPieceBytes = 120 << 10;  // Within one of zstd's blocks.
  std::string piece;
  size_t next = 0;
  const auto next_piece = [&]() -> std::string_view {
    piece.clear();
    while (next < symbols.size() && piece.size() < kPieceBytes) {
      AppendSymbolLine(piece, symbols[next++]);
    }
    return piece;
  };
  total = 0;
  while (next < symbols.size()) total += next_piece().size();
  next = 0;
  return compressor.Compress(total, next_piece, level);
}

}  // namespace

struct CaptureWriter::State {
  State(int fd, std::string name, Effort effort)
      : tar(fd, std::move(name)), level(CompressionLevel(effort)) {}

  TarWriter tar;
  Compressor compressor;
  int level;
  uint64_t next_number = 0;

  EndMember end;  // All but its schemas.
  SchemaSet schemas;
  bool stays_cut = false;
  bool sampled = false;
  uint64_t lost_events = 0;
  bool lost_is_exact = true;
  std::map<uint64_t, uint64_t> object_bytes;  // By the number of the object's member.

  History history;
  uint64_t history_time_ns = 0;
  size_t checkpoint_records = 0;

  Snapshot series_base;
  uint64_t series_base_number = 0;
  uint64_t series_members = 0;

  void CheckMemberSize(uint64_t bytes) const {
    if (bytes <= limits::kMemberBytes) return;
    throw Error(fmt::format("{}: a member of {} would pass the limit of {}; store less at a time",
                            tar.name(), FormatSize(bytes), FormatSize(limits::kMemberBytes)));
  }

  uint64_t Write(MemberKind kind, std::vector<uint64_t> arguments,
                 std::span<const std::string_view> pieces) {
    uint64_t bytes = 0;
    for (const std::string_view piece : pieces) bytes += piece.size();
    CheckMemberSize(bytes);
    return Store(kind, std::move(arguments), compressor.Compress(pieces, level));
  }

  uint64_t Store(MemberKind kind, std::vector<uint64_t> arguments, std::string_view frame) {
    if (next_number >= limits::kMembers) {
      throw Error(fmt::format(
          "{}: has reached the limit of {} members; record with --rotate, or take fewer snapshots",
          tar.name(), limits::kMembers));
    }
    CheckMemberSize(frame.size());
    tar.Add(MemberName{next_number, kind, std::move(arguments)}.ToString(), frame);
    return next_number++;
  }

  uint64_t Write(MemberKind kind, std::vector<uint64_t> arguments, std::string_view content) {
    return Write(kind, std::move(arguments), std::span(&content, 1));
  }

  uint64_t WriteSnapshot(const Snapshot& snapshot) {
    if (snapshot.phase != Snapshot::Phase::kSeries) {
      return Write(MemberKind::kSnapshot, {}, EncodeJson(snapshot));
    }
    if (snapshot.time_ns < series_base.time_ns) {
      throw Error(tar.name() + ": a snapshot is older than the one before it; add them in order");
    }
    const bool whole = series_members % kSeriesMembersPerWhole == 0;
    const Snapshot none;
    series_base_number =
        Write(MemberKind::kSeries, {snapshot.time_ns, whole ? 0 : series_base_number},
              EncodeSeriesMember(snapshot, whole ? none : series_base));
    series_base = snapshot;
    ++series_members;
    return series_base_number;
  }

  void WriteDump(uint64_t owner, std::string_view name, uint64_t size,
                 const std::function<std::string(uint64_t start, uint64_t count)>& read) {
    uint64_t start = 0;
    do {
      const uint64_t count = std::min(size - start, kDumpPieceBytes);
      const std::string bytes = read(start, count);
      if (bytes.size() != count) {
        throw Error(fmt::format("{}: shrank while it was read; import a copy of it", name));
      }
      std::string head;
      AppendSized(head, name);
      const std::array<std::string_view, 2> pieces = {head, bytes};
      Write(MemberKind::kDump, {owner, start, start + count, size}, pieces);
      start += count;
    } while (start < size);
  }

  void WriteChunk(MemberKind kind, const Batch& batch) {
    const std::vector<std::string> pieces = EncodeChunk(batch, schemas);
    Write(kind, {batch.events.size(), batch.events.front().time_ns, batch.events.back().time_ns},
          std::vector<std::string_view>(pieces.begin(), pieces.end()));
  }

  void WriteHistory(std::span<const HistoryRecord> records) {
    while (!records.empty()) {
      const auto some = records.first(std::min(records.size(), limits::kMemberRecords / 8));
      Write(MemberKind::kHistory, {}, EncodeHistory(end.history_members, some));
      ++end.history_members;
      records = records.subspan(some.size());
    }
  }

  // Spacing them by their own size keeps checkpoints to a third of the history at most.
  void CheckpointIfDue() {
    if (history.records_since_compaction() <
        std::max(kFewestRecordsBetweenCheckpoints, 2 * checkpoint_records)) {
      return;
    }
    const std::vector<HistoryRecord> checkpoint = history.Restate(history_time_ns);
    WriteHistory(checkpoint);
    checkpoint_records = checkpoint.size();
    history.Compact();
  }
};

CaptureWriter::CaptureWriter(int fd, std::string name, Effort effort)
    : CaptureWriter(fd, std::move(name), effort, false) {}

CaptureWriter::CaptureWriter(int fd, std::string name, Effort effort, bool sampled)
    : state_(std::make_unique<State>(fd, std::move(name), effort)) {
  state_->sampled = sampled;
  Mark mark;
  if (sampled) mark.required_features = {kSamplingFeature};
  state_->tar.Add(MemberName{state_->next_number++, MemberKind::kMark}.ToString(),
                  EncodeJson(mark));
}

CaptureWriter::~CaptureWriter() = default;

void CaptureWriter::SetFacts(const Facts& facts) {
  if (facts.recording.sampling && !state_->sampled) {
    throw Error(state_->tar.name() + ": would pass for a whole capture; make its writer `sampled`");
  }
  state_->Write(MemberKind::kFacts, {}, EncodeJson(facts));
  state_->end.facts = facts;
}

void CaptureWriter::SetPageLayout(const PageLayout& layout) {
  state_->Write(MemberKind::kLayout, {}, EncodeJson(layout));
  state_->end.page_layout = layout;
}

void CaptureWriter::AddSchemas(std::span<const Schema> schemas) {
  if (schemas.empty()) return;
  for (const Schema& schema : schemas) state_->schemas.Add(schema);
  state_->Write(MemberKind::kSchemas, {}, EncodeJson(SchemaList{{schemas.begin(), schemas.end()}}));
}

void CaptureWriter::AddSymbols(const SymbolListing& listing) {
  if (listing.symbols.empty()) return;
  size_t text_bytes = 0;
  const std::string frame =
      CompressSymbols(listing.symbols, state_->compressor, state_->level, text_bytes);
  state_->CheckMemberSize(text_bytes);
  state_->Store(MemberKind::kSymbols, {listing.time_ns}, frame);
}

void CaptureWriter::AddSnapshot(const Snapshot& snapshot) {
  uint64_t room = limits::kMemberBytes - (limits::kMemberBytes >> 4);
  uint64_t dumped_bytes = 0;
  std::vector<size_t> kept;
  std::vector<size_t> dumped;
  for (size_t i = 0; i < snapshot.files.size(); ++i) {
    const auto& [name, text] = snapshot.files[i];
    const uint64_t bytes = MostEncodedBytes(name) + MostEncodedBytes(text);
    const bool fits = bytes <= room && kept.size() < limits::kSeriesFiles;
    (fits ? kept : dumped).push_back(i);
    room -= fits ? bytes : 0;
    dumped_bytes += fits ? 0 : text.size();
  }
  if (dumped.empty()) {
    state_->WriteSnapshot(snapshot);
    return;
  }
  if (dumped_bytes > limits::kDescriptionBytes) {
    throw Error(fmt::format("{}: a snapshot would pass the limit of {}; leave out its largest file",
                            state_->tar.name(), FormatSize(limits::kDescriptionBytes)));
  }
  Snapshot rest{.phase = snapshot.phase, .time_ns = snapshot.time_ns};
  for (const size_t i : kept) rest.files.push_back(snapshot.files[i]);
  const uint64_t owner = state_->WriteSnapshot(rest);
  for (const size_t i : dumped) {
    const std::string& text = snapshot.files[i].second;
    state_->WriteDump(owner, snapshot.files[i].first, text.size(),
                      [&](uint64_t start, uint64_t count) {
                        return text.substr(static_cast<size_t>(start), static_cast<size_t>(count));
                      });
  }
}

void CaptureWriter::AddImportedFile(const InputFile& file) {
  state_->WriteDump(0, file.name(), file.size(),
                    [&](uint64_t start, uint64_t count) { return file.Read(start, count); });
}

void CaptureWriter::AddHistory(std::span<const HistoryRecord> records) {
  state_->WriteHistory(records);
  for (const HistoryRecord& record : records) {
    state_->history.Add(record);
    state_->history_time_ns = std::max(state_->history_time_ns, record.time_ns);
    if (const auto* loss = std::get_if<Loss>(&record.what)) {
      state_->lost_events += loss->count.value_or(0);
      if (!loss->count) state_->lost_is_exact = false;
    }
  }
  state_->CheckpointIfDue();
}

void CaptureWriter::AddEvents(const Batch& batch) {
  if (batch.events.empty()) return;
  state_->WriteChunk(MemberKind::kEvents, batch);
  state_->end.totals.Add(batch);
}

void CaptureWriter::AddPrehistory(std::span<const HistoryRecord> records) {
  while (!records.empty()) {
    const auto some = records.first(std::min(records.size(), limits::kMemberRecords / 8));
    state_->Write(MemberKind::kPrehistory, {}, EncodeHistory(0, some));
    records = records.subspan(some.size());
  }
}

void CaptureWriter::AddCarried(const Batch& batch) {
  if (!batch.events.empty()) state_->WriteChunk(MemberKind::kCarried, batch);
}

void CaptureWriter::AddScan(const ScanPart& part) {
  state_->Write(MemberKind::kScan, {}, EncodeScanPart(part));
}

uint64_t CaptureWriter::BeginObject(const ObjectInfo& info) {
  return state_->Write(MemberKind::kObject, {}, EncodeJson(info));
}

void CaptureWriter::AddObjectPart(uint64_t handle, std::string_view bytes) {
  uint64_t& stored = state_->object_bytes[handle];
  state_->Write(MemberKind::kPart, {handle, stored, stored + bytes.size()}, bytes);
  stored += bytes.size();
}

void CaptureWriter::Finish() {
  if (!state_->stays_cut) {
    state_->end.schemas = state_->schemas.all();
    state_->Write(MemberKind::kEnd, {}, EncodeJson(state_->end));
  }
  state_->tar.Close();
}

void CaptureWriter::CopyMember(std::string_view name, std::string_view stored) {
  const std::optional<MemberName> member = MemberName::Parse(name);
  if (!member || member->number < state_->next_number) {
    throw Error(fmt::format("{}: the member {} is out of order", state_->tar.name(), name));
  }
  // Members that are missing keep their numbers, so that the damage stays visible.
  state_->next_number = member->number;
  state_->stays_cut = member->kind != MemberKind::kEnd;
  std::string content;
  if (member->kind == MemberKind::kEnd || member->kind == MemberKind::kHistory) {
    Decompressor().Decompress(stored, limits::kMemberBytes, content);
  }
  if (member->kind == MemberKind::kEnd) {
    state_->end = DecodeJson<EndMember>(content);
    for (const Schema& schema : state_->end.schemas) state_->schemas.Add(schema);
    return;
  }
  if (member->kind == MemberKind::kHistory) {
    state_->end.history_members = DecodeHistory(content).sequence + 1;
  }
  state_->tar.Add(std::string(name), stored);
  ++state_->next_number;
}

std::vector<HistoryRecord> CaptureWriter::RestateHistory() const {
  return state_->history.Restate(state_->history_time_ns);
}

const EventTotals& CaptureWriter::totals() const { return state_->end.totals; }
uint64_t CaptureWriter::lost_events() const { return state_->lost_events; }
bool CaptureWriter::lost_is_exact() const { return state_->lost_is_exact; }
uint64_t CaptureWriter::bytes_written() const { return state_->tar.bytes_written(); }

}  // namespace kmem
