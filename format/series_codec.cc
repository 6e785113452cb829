#include "kmem/format/series_codec.h"

#include <algorithm>
#include <unordered_map>

#include "kmem/format/bytes.h"
#include "kmem/format/limits.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// With its line feed.
std::string_view LineAt(std::string_view text, size_t at) {
  const size_t end = text.find('\n', at);
  return text.substr(at, end == std::string_view::npos ? end : end + 1 - at);
}

// Writes steps of some new bytes and then a copy from the base, and joins those that adjoin.
class EditSteps {
 public:
  void Insert(std::string_view bytes) {
    if (!bytes.empty() && length_ != 0) Flush();
    inserted_ += bytes;
  }
  void Copy(size_t start, size_t length) {
    if (length == 0) return;
    if (length_ != 0 && start != start_ + length_) Flush();
    if (length_ == 0) start_ = start;
    length_ += length;
  }
  std::string Finish() {
    if (!inserted_.empty() || length_ != 0) Flush();
    return std::move(steps_);
  }

 private:
  void Flush() {
    AppendSized(steps_, inserted_);
    AppendVarint(steps_, ZigZag(uint64_t{start_} - end_));
    AppendVarint(steps_, length_);
    end_ = start_ += std::exchange(length_, 0);
    inserted_.clear();
  }

  std::string steps_;
  std::string inserted_;
  size_t start_ = 0;
  size_t length_ = 0;
  size_t end_ = 0;  // Of the last copy that was written.
};

// Between two snapshots most lines stay, some change a number, and a few come or go. So each line
// is held against the base's line at the same place, and a line that the base has only once, such
// as a cgroup's path, finds the place again.
std::string EditOf(std::string_view text, std::string_view base) {
  constexpr size_t kRepeated = SIZE_MAX;
  constexpr size_t kShortestUsefulCopy = 4;
  if (text == base) base = text;
  std::unordered_map<std::string_view, size_t> places;
  for (size_t at = 0; at < base.size() && base.data() != text.data();) {
    const std::string_view line = LineAt(base, at);
    if (const auto [place, fresh] = places.emplace(line, at); !fresh) place->second = kRepeated;
    at += line.size();
  }
  EditSteps steps;
  size_t place = 0;
  for (size_t at = 0; at < text.size();) {
    const std::string_view line = LineAt(text, at);
    at += line.size();
    if (LineAt(base, place) != line) {
      const auto found = places.find(line);
      if (found != places.end() && found->second != kRepeated) place = found->second;
    }
    const std::string_view old = LineAt(base, place);
    const size_t most = std::min(line.size(), old.size());
    size_t head = 0;
    size_t tail = 0;
    while (head < most && line[head] == old[head]) ++head;
    while (head + tail < most && line[line.size() - 1 - tail] == old[old.size() - 1 - tail]) ++tail;
    if (line != old && head + tail < kShortestUsefulCopy) head = tail = 0;
    steps.Copy(place, head);
    steps.Insert(line.substr(head, line.size() - head - tail));
    place += old.size();
    steps.Copy(place - tail, tail);
  }
  return steps.Finish();
}

std::string_view FileOrEmpty(const Snapshot& snapshot, std::string_view name) {
  const std::string* text = snapshot.Find(name);
  return text != nullptr ? std::string_view(*text) : std::string_view();
}

}  // namespace

std::string EncodeSeriesMember(const Snapshot& snapshot, const Snapshot& base) {
  std::string content;
  for (const auto& [name, text] : snapshot.files) {
    AppendSized(content, name);
    AppendSized(content, EditOf(text, FileOrEmpty(base, name)));
  }
  return content;
}

Snapshot DecodeSeriesMember(std::string_view content, const Snapshot& base) {
  Snapshot snapshot{.phase = Snapshot::Phase::kSeries};
  size_t room = limits::kMemberBytes;
  for (ByteCursor files(content, "its list of files"); !files.empty();) {
    if (snapshot.files.size() == limits::kSeriesFiles) throw Error("it has too many files");
    auto& [name, text] = snapshot.files.emplace_back(files.Sized(), "");
    const std::string_view old = FileOrEmpty(base, name);
    uint64_t place = 0;
    for (ByteCursor steps(files.Sized(), "an edit"); !steps.empty();) {
      const std::string_view inserted = steps.Sized();
      place += UnZigZag(steps.Varint());
      const uint64_t length = steps.Varint();
      if (place > old.size() || length > old.size() - place) {
        throw Error("an edit copies what its base does not have");
      }
      if (inserted.size() + length > room) {
        throw Error("its files pass the limit of " + FormatSize(limits::kMemberBytes));
      }
      room -= inserted.size() + static_cast<size_t>(length);
      text.append(inserted).append(old, static_cast<size_t>(place), static_cast<size_t>(length));
      place += length;
    }
  }
  return snapshot;
}

}  // namespace kmem
