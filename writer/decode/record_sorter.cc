#include "kmem/writer/decode/record_sorter.h"

#include <cstring>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "kmem/writer/decode/run_heap.h"

namespace kmem {

// Records are appended to blocks. A run is a stretch of one block whose times do not fall, and a
// block is reused once its last run is consumed.
struct RecordSorter::State {
  static constexpr size_t kBlockBytes = size_t{128} << 10;

  struct Header {
    uint64_t time_ns;
    uint32_t tag;
    uint32_t size;
  };
  struct Block {
    std::string bytes;
    size_t runs = 0;
  };
  struct Run {
    uint64_t time_ns;
    uint64_t sequence;
    Block* block;
    size_t at;
    size_t end;
  };

  static Header HeaderAt(const Run& run) {
    Header header{};
    std::memcpy(&header, run.block->bytes.data() + run.at, sizeof header);
    return header;
  }

  size_t held_bytes() const { return (blocks.size() - spare.size()) * kBlockBytes; }

  void CloseRun() {
    if (!open_run) return;
    open_run->end = current->bytes.size();
    heap.Push(*open_run);
    open_run.reset();
  }

  void StartBlock() {
    CloseRun();
    if (current != nullptr && current->runs == 0) spare.push_back(current);
    current = nullptr;
    if (held_bytes() >= max_bytes) {
      while (held_bytes() > max_bytes / 2 && heap.size() != 0) ConsumeEarliest();
    }
    if (spare.empty()) spare.push_back(&blocks.emplace_back());
    current = spare.back();
    spare.pop_back();
    current->bytes.clear();
    current->bytes.reserve(kBlockBytes);
  }

  void ConsumeEarliest() {
    Run& run = heap.top();
    const Header header = HeaderAt(run);
    const std::string_view bytes(run.block->bytes.data() + run.at + sizeof header, header.size);
    run.at += sizeof header + header.size;
    if (run.at < run.end) {
      run.time_ns = HeaderAt(run).time_ns;
      heap.Advanced();
    } else {
      if (--run.block->runs == 0 && run.block != current) spare.push_back(run.block);
      heap.Pop();
    }
    consume({header.time_ns, header.tag, bytes});
  }

  Consumer consume;
  size_t max_bytes = 0;
  std::deque<Block> blocks;
  std::vector<Block*> spare;
  Block* current = nullptr;
  std::optional<Run> open_run;
  uint64_t last_time_ns = 0;
  uint64_t next_sequence = 0;
  RunHeap<Run> heap;
};

RecordSorter::RecordSorter(Consumer consume, size_t max_bytes) : state_(std::make_unique<State>()) {
  state_->consume = std::move(consume);
  state_->max_bytes = max_bytes;
}

RecordSorter::~RecordSorter() = default;

void RecordSorter::Add(uint64_t time_ns, uint32_t tag, std::string_view bytes) {
  State& state = *state_;
  const State::Header header{time_ns, tag, static_cast<uint32_t>(bytes.size())};
  if (state.current == nullptr ||
      state.current->bytes.size() + sizeof header + bytes.size() > State::kBlockBytes) {
    state.StartBlock();
  }
  if (time_ns < state.last_time_ns) state.CloseRun();
  state.last_time_ns = time_ns;
  std::string& block = state.current->bytes;
  if (!state.open_run) {
    state.open_run = State::Run{time_ns, state.next_sequence++, state.current, block.size(), 0};
    ++state.current->runs;
  }
  block.append(reinterpret_cast<const char*>(&header), sizeof header).append(bytes);
}

void RecordSorter::Release(uint64_t watermark_ns) {
  state_->CloseRun();
  while (state_->heap.HasRecordBy(watermark_ns)) state_->ConsumeEarliest();
}

void TakeTrailingFrames(std::string_view& bytes, size_t count, std::vector<uint64_t>& frames) {
  frames.resize(count);
  bytes.remove_suffix(8 * count);
  if (count != 0) std::memcpy(frames.data(), bytes.data() + bytes.size(), 8 * count);
}

}  // namespace kmem
