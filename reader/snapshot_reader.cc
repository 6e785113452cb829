#include "kmem/reader/snapshot_reader.h"

#include "kmem/format/bytes.h"
#include "kmem/format/limits.h"
#include "kmem/format/series_codec.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

struct DumpArguments {
  explicit DumpArguments(const Member& member)
      : owner(member.name.arguments[0]),
        start(member.name.arguments[1]),
        end(member.name.arguments[2]),
        size(member.name.arguments[3]) {}

  uint64_t owner, start, end, size;
};

}  // namespace

SnapshotReader::SnapshotReader(Segment& segment) : segment_(&segment) {
  Pieces pieces;
  for (Member& member : segment.store().members()) {
    if (member.name.kind != MemberKind::kDump) continue;
    const DumpArguments piece(member);
    if (piece.start == 0) {
      pieces.clear();
    } else if (pieces.empty()) {
      continue;
    } else if (const DumpArguments last(*pieces.back());
               member.name.number != pieces.back()->name.number + 1 || piece.start != last.end ||
               piece.owner != last.owner || piece.size != last.size) {
      pieces.clear();
      continue;
    }
    pieces.push_back(&member);
    if (piece.end == piece.size) dumps_[piece.owner].push_back(std::exchange(pieces, {}));
  }
}

std::optional<std::string> SnapshotReader::ReadDump(
    const Pieces& pieces, const std::function<void(std::string_view bytes)>& take) {
  std::optional<std::string> name;
  for (Member* member : pieces) {
    std::string bytes;
    const bool intact = segment_->Read(*member, [&](std::string& content) {
      const DumpArguments piece(*member);
      ByteCursor cursor(content, "its name");
      const std::string_view stated = cursor.Sized();
      if (piece.end < piece.start || piece.end - piece.start != cursor.remaining()) {
        throw Error("its size is not what its name states");
      }
      if (!name) name = stated;
      bytes = cursor.rest();
    });
    if (!intact) return std::nullopt;
    take(bytes);  // Not within Read, where a full disk would pass for damage.
  }
  return name;
}

std::optional<Snapshot> SnapshotReader::Read(Member& member) {
  Snapshot snapshot;
  const bool intact = segment_->Read(member, [&](std::string& content) {
    if (member.name.kind == MemberKind::kSnapshot) {
      snapshot = DecodeJson<Snapshot>(content);
      return;
    }
    const uint64_t time_ns = member.name.arguments[0];
    const uint64_t base = member.name.arguments[1];
    if (base != 0 && base != base_number_) {
      throw Error("the snapshot that it builds on is missing or damaged");
    }
    if (time_ns < base_.time_ns) throw Error("it is older than the snapshot before it");
    const Snapshot none;
    base_ = DecodeSeriesMember(content, base == 0 ? none : base_);
    base_.time_ns = time_ns;
    base_number_ = member.name.number;
    snapshot = base_;
  });
  if (!intact) return std::nullopt;

  const auto dumps = dumps_.find(member.name.number);
  if (dumps == dumps_.end()) return snapshot;
  uint64_t room = limits::kDescriptionBytes;
  for (const Pieces& pieces : dumps->second) {
    const uint64_t size = DumpArguments(*pieces.front()).size;
    if (size > room) {
      segment_->store().MarkDamaged(*pieces.front(), "its snapshot's dumps pass their limit");
      continue;
    }
    room -= size;
    std::string text;
    if (auto name = ReadDump(pieces, [&](std::string_view bytes) { text += bytes; })) {
      snapshot.files.emplace_back(std::move(*name), std::move(text));
    }
  }
  return snapshot;
}

void SnapshotReader::ForEachSnapshot(const std::function<void(const Snapshot& snapshot)>& visit) {
  // The time of a start or an end is inside its member, and `add` stores one of time 0 last.
  std::multimap<uint64_t, Member*> ends;
  for (Member& member : segment_->store().members()) {
    if (member.name.kind != MemberKind::kSnapshot) continue;
    segment_->Read(member, [&](const std::string& content) {
      ends.emplace(DecodeJson<Snapshot>(content).time_ns, &member);
    });
  }
  const auto visit_ends_until = [&](uint64_t time_ns) {
    for (; !ends.empty() && ends.begin()->first <= time_ns; ends.erase(ends.begin())) {
      if (const auto snapshot = Read(*ends.begin()->second)) visit(*snapshot);
    }
  };
  for (Member& member : segment_->store().members()) {
    if (member.name.kind != MemberKind::kSeries) continue;
    if (const auto snapshot = Read(member)) {
      visit_ends_until(snapshot->time_ns);
      visit(*snapshot);
    }
  }
  visit_ends_until(UINT64_MAX);
}

void SnapshotReader::ForEachImportedFile(const std::function<void(InputFile file)>& visit) {
  const InputFile& capture = segment_->store().file();
  // As for any compressed input, so that a small file cannot fill the disk.
  uint64_t room = limits::kUnpackedBytes + limits::kImportedRatio * capture.size();
  for (const Pieces& pieces : dumps_[0]) {
    const uint64_t size = DumpArguments(*pieces.front()).size;
    if (size > room) {
      throw Error(capture.name() + ": its imported files would unpack to far more than real ones " +
                  "do; name the files themselves");
    }
    room -= size;
    UniqueFd copy = MakeTemporaryFile();
    auto name = ReadDump(pieces, [&](std::string_view bytes) {
      WriteAll(copy.get(), bytes, TemporaryCopyName(capture.name()));
    });
    if (name) visit(InputFile(std::move(copy), std::move(*name)));
  }
}

void SnapshotReader::Verify() {
  for (Member& member : segment_->store().members()) {
    if (member.name.kind == MemberKind::kSeries) Read(member);
    if (member.name.kind == MemberKind::kDump) ReadDump({&member}, [](std::string_view) {});
  }
}

}  // namespace kmem
