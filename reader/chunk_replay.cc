#include "kmem/reader/chunk_replay.h"

#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "kmem/format/chunk_events.h"
#include "kmem/format/compression.h"
#include "kmem/format/limits.h"

namespace kmem {
namespace {

// What comes of one chunk. These and the next are used again, because fresh memory costs more than
// decoding.
struct ChunkSlot {
  const ChunkLocation* chunk = nullptr;
  Batch batch;
  std::unique_ptr<SieveFindings> findings;
  std::exception_ptr failure;
  bool is_done = false;
};

// What one thread works in.
struct ChunkWorkspace {
  explicit ChunkWorkspace(const Capture::SieveMaker& make_sieve)
      : sieve(make_sieve ? make_sieve() : nullptr) {}

  std::unique_ptr<EventSieve> sieve;
  Decompressor decompressor;
  std::string content;
  ChunkEvents events;

  void Decode(const SchemaSet& schemas, ChunkSlot& slot) try {
    const auto& [store, member] = *slot.chunk;
    decompressor.Decompress(store->ReadStored(*member), limits::kMemberBytes, content);
    const std::vector<uint64_t>& stated = member->name.arguments;
    DecodeChunk(content, schemas, {stated[0], stated[1], stated[2]}, events, sieve.get(),
                slot.batch);
    slot.findings = sieve ? sieve->TakeFindings() : nullptr;
  } catch (...) {
    slot.failure = std::current_exception();
  }
};

// Yields decoded chunks in order. Other threads decode ahead, and the caller's own joins in
// whenever it would have to wait.
class ChunkQueue {
 public:
  ChunkQueue(std::span<const ChunkLocation> chunks, const SchemaSet& schemas, unsigned threads,
             const Capture::SieveMaker& make_sieve)
      : waiting_(chunks), schemas_(schemas), own_workspace_(make_sieve) {
    try {
      while (workers_.size() + 1 < std::min<size_t>(threads, chunks.size())) {
        workers_.emplace_back(
            [this, workspace = std::make_shared<ChunkWorkspace>(make_sieve)] { Work(*workspace); });
      }
    } catch (const std::exception&) {
      // A machine that can start no thread decodes on this one.
    }
    most_started_ = 1 + workers_.size();
    // A sieved batch is small, so enough can wait for the time in which the symbols are unpacked.
    if (make_sieve && !workers_.empty()) most_started_ += 8 + 3 * workers_.size();
  }

  ~ChunkQueue() {
    {
      const std::lock_guard lock(mutex_);
      is_closed_ = true;
    }
    has_work_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  // Null after the last.
  std::unique_ptr<ChunkSlot> Next() {
    for (;;) {
      std::unique_ptr<ChunkSlot> slot = NextDone();
      if (!slot || !slot->failure) return slot;
      try {
        std::rethrow_exception(std::exchange(slot->failure, nullptr));
      } catch (const Error& error) {
        slot->chunk->store->MarkDamaged(*slot->chunk->member, error.what());
        Return(std::move(slot));
      }
    }
  }

  void Return(std::unique_ptr<ChunkSlot> slot) { spare_.push_back(std::move(slot)); }

 private:
  using Lock = std::unique_lock<std::mutex>;

  std::unique_ptr<ChunkSlot> NextDone() {
    Lock lock(mutex_);
    while (started_.size() < most_started_ && !waiting_.empty()) StartOne();
    if (started_.empty()) return nullptr;
    while (!started_.front()->is_done) {
      if (!DecodeOne(lock, own_workspace_)) has_result_.wait(lock);
    }
    std::unique_ptr<ChunkSlot> slot = std::move(started_.front());
    started_.pop_front();
    return slot;
  }

  void StartOne() {
    if (spare_.empty()) spare_.push_back(std::make_unique<ChunkSlot>());
    ChunkSlot& slot = *started_.emplace_back(std::move(spare_.back()));
    spare_.pop_back();
    slot.chunk = &waiting_.front();
    slot.is_done = false;
    waiting_ = waiting_.subspan(1);
    untaken_.push_back(&slot);
    has_work_.notify_one();
  }

  // False if there is none to take.
  bool DecodeOne(Lock& lock, ChunkWorkspace& workspace) {
    if (untaken_.empty()) return false;
    ChunkSlot& slot = *untaken_.front();
    untaken_.pop_front();
    lock.unlock();
    workspace.Decode(schemas_, slot);
    lock.lock();
    slot.is_done = true;
    has_result_.notify_one();
    return true;
  }

  void Work(ChunkWorkspace& workspace) {
    for (Lock lock(mutex_); !is_closed_;) {
      if (!DecodeOne(lock, workspace)) has_work_.wait(lock);
    }
  }

  std::span<const ChunkLocation> waiting_;
  const SchemaSet& schemas_;
  size_t most_started_ = 1;
  ChunkWorkspace own_workspace_;
  std::vector<std::unique_ptr<ChunkSlot>> spare_;
  std::deque<std::unique_ptr<ChunkSlot>> started_;

  std::mutex mutex_;  // Guards the next two, and each slot's `is_done`.
  std::deque<ChunkSlot*> untaken_;
  bool is_closed_ = false;
  std::condition_variable has_work_;
  std::condition_variable has_result_;
  std::vector<std::thread> workers_;
};

}  // namespace

void ReplayChunks(std::span<const ChunkLocation> chunks, const SchemaSet& schemas, unsigned threads,
                  const Capture::SieveMaker& make_sieve, const Capture::SievedBatchVisitor& visit) {
  ChunkQueue queue(chunks, schemas, threads, make_sieve);
  for (std::unique_ptr<ChunkSlot> current = queue.Next(); current;) {
    std::unique_ptr<ChunkSlot> next = queue.Next();
    visit(current->batch, next ? &next->batch : nullptr, current->findings.get());
    queue.Return(std::exchange(current, std::move(next)));
  }
}

}  // namespace kmem
