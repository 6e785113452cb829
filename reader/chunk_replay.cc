#include "kmem/reader/chunk_replay.h"

#include <deque>
#include <future>
#include <memory>

#include "kmem/format/chunk.h"
#include "kmem/format/compression.h"
#include "kmem/format/limits.h"

namespace kmem {
namespace {

// The buffers for one chunk. They are used again, because fresh memory costs more than decoding.
struct ChunkSlot {
  Decompressor decompressor;
  std::string content;
  std::unique_ptr<EventSieve> sieve;
  Batch batch;

  void Decode(const ChunkLocation& chunk, const SchemaSet& schemas) {
    decompressor.Decompress(chunk.store->ReadStored(*chunk.member), limits::kMemberBytes, content);
    const std::vector<uint64_t>& stated = chunk.member->name.arguments;
    DecodeChunk(content, schemas, {stated[0], stated[1], stated[2]}, sieve.get(), batch);
  }
};

struct ChunkInProgress {
  const ChunkLocation* chunk;
  std::unique_ptr<ChunkSlot> slot;
  std::future<void> decoded;  // Last, so that its destructor waits while the slot still lives.
};

// Yields decoded chunks in order, and keeps some decoding ahead.
class ChunkQueue {
 public:
  ChunkQueue(std::span<const ChunkLocation> chunks, const SchemaSet& schemas, unsigned threads,
             const Capture::SieveMaker& make_sieve)
      : waiting_(chunks), schemas_(schemas), make_sieve_(make_sieve) {
    // With a sieve the visitor has little to do, so its own CPU decodes too.
    if (chunks.size() > 1 && threads > 1) ahead_ = make_sieve ? threads : threads - 1;
  }

  // Null after the last.
  std::unique_ptr<ChunkSlot> Next() {
    while (!in_progress_.empty() || StartOne()) {
      ChunkInProgress next = std::move(in_progress_.front());
      in_progress_.pop_front();
      while (in_progress_.size() < ahead_ && StartOne()) {
      }
      try {
        next.decoded.get();
        return std::move(next.slot);
      } catch (const Error& error) {
        next.chunk->store->MarkDamaged(*next.chunk->member, error.what());
        Return(std::move(next.slot));
      }
    }
    return nullptr;
  }

  void Return(std::unique_ptr<ChunkSlot> slot) { spare_.push_back(std::move(slot)); }

 private:
  bool StartOne() {
    if (waiting_.empty()) return false;
    const ChunkLocation* chunk = &waiting_.front();
    waiting_ = waiting_.subspan(1);
    if (spare_.empty()) {
      spare_.push_back(std::make_unique<ChunkSlot>());
      if (make_sieve_) spare_.back()->sieve = make_sieve_();
    }
    ChunkInProgress& started =
        in_progress_.emplace_back(ChunkInProgress{chunk, std::move(spare_.back())});
    spare_.pop_back();
    // With both policies, a machine that can start no thread decodes on this one.
    const auto policy =
        ahead_ > 0 ? std::launch::async | std::launch::deferred : std::launch::deferred;
    started.decoded = std::async(
        policy, [this, chunk, slot = started.slot.get()] { slot->Decode(*chunk, schemas_); });
    return true;
  }

  std::span<const ChunkLocation> waiting_;
  const SchemaSet& schemas_;
  const Capture::SieveMaker& make_sieve_;
  size_t ahead_ = 0;
  std::vector<std::unique_ptr<ChunkSlot>> spare_;
  std::deque<ChunkInProgress> in_progress_;
};

}  // namespace

void ReplayChunks(std::span<const ChunkLocation> chunks, const SchemaSet& schemas, unsigned threads,
                  const Capture::SieveMaker& make_sieve, const Capture::SievedBatchVisitor& visit) {
  ChunkQueue queue(chunks, schemas, threads, make_sieve);
  for (std::unique_ptr<ChunkSlot> current = queue.Next(); current;) {
    std::unique_ptr<ChunkSlot> next = queue.Next();
    visit(current->batch, next ? &next->batch : nullptr, current->sieve.get());
    queue.Return(std::exchange(current, std::move(next)));
  }
}

}  // namespace kmem
