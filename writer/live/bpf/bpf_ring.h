#pragma once

#include <linux/bpf.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kmem/format/prefetch.h"
#include "kmem/io/unique_fd.h"

namespace kmem {

struct BpfUnmapper {
  size_t bytes = 0;
  void operator()(void* memory) const;
};
using BpfMemory = std::unique_ptr<void, BpfUnmapper>;

// Throws Error.
BpfMemory MapBpfMemory(int map, size_t offset, size_t bytes, bool writable);

// Reads a BPF ring buffer where it lies. libbpf's reader would hand over all that there is at once,
// so that several rings could not be merged by time without a copy.
class BpfRing {
 public:
  BpfRing(UniqueFd map, uint32_t bytes);

  int fd() const { return map_.get(); }

  // Takes note of the records that the kernel has begun by now.
  void Refresh();
  // The oldest finished one of those, valid until Release; empty when none is left.
  std::span<const uint64_t> Front() {
    if (!late_.empty()) return RecordAt(late_.front(), LengthAt(late_.front()));
    for (; tail_ != head_; PassUnfinished()) {
      const uint32_t length = LengthAt(tail_);
      if ((length & BPF_RINGBUF_BUSY_BIT) == 0) return RecordAt(tail_, length);
    }
    return {};
  }
  void Pop(std::span<const uint64_t> record) {
    // The kernel reads our position for every event, so each store costs its CPU a cache miss.
    constexpr uint64_t kReleaseStep = 64 << 10;
    if (!late_.empty()) {
      late_.erase(late_.begin());
      return;
    }
    PrefetchBeyond(record.front(), 128);
    tail_ += BPF_RINGBUF_HDR_SZ + record.size_bytes();
    if (tail_ - released_ >= kReleaseStep) Release();
  }
  // Gives the room of the popped records back to the kernel. Pop does so too, now and then.
  void Release();

 private:
  // The kernel maps the ring twice in a row, so no record wraps.
  const uint64_t* At(uint64_t position) const { return data_ + (position & (bytes_ - 1)) / 8; }
  uint32_t LengthAt(uint64_t position) const {
    return __atomic_load_n(reinterpret_cast<const uint32_t*>(At(position)), __ATOMIC_ACQUIRE);
  }
  std::span<const uint64_t> RecordAt(uint64_t position, uint32_t length) const {
    return {At(position) + 1, length / 8};
  }
  void PassUnfinished();

  UniqueFd map_;
  uint32_t bytes_;
  BpfMemory ours_;
  BpfMemory kernels_;
  const uint64_t* data_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint64_t released_ = 0;
  // A program that is interrupted in the middle of a record must not hold up those behind it.
  std::vector<uint64_t> unfinished_;
  std::vector<uint64_t> late_;  // Those that have been finished since.
};

}  // namespace kmem
