#include "kmem/writer/live/bpf/bpf_ring.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "kmem/format/error.h"

namespace kmem {

void BpfUnmapper::operator()(void* memory) const { munmap(memory, bytes); }

BpfMemory MapBpfMemory(int map, size_t offset, size_t bytes, bool writable) {
  void* memory = mmap(nullptr, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, map,
                      static_cast<off_t>(offset));
  if (memory == MAP_FAILED) throw SystemError("mapping a BPF map", errno, "use --backend perf");
  return {memory, {bytes}};
}

BpfRing::BpfRing(UniqueFd map, uint32_t bytes) : map_(std::move(map)), bytes_(bytes) {
  const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  ours_ = MapBpfMemory(fd(), 0, page_bytes, true);
  kernels_ = MapBpfMemory(fd(), page_bytes, page_bytes + size_t{2} * bytes, false);
  data_ = static_cast<const uint64_t*>(kernels_.get()) + page_bytes / 8;
}

// The head comes first: a record below it may rely on one that was unfinished, but only after that
// was finished.
void BpfRing::Refresh() {
  head_ = __atomic_load_n(static_cast<const uint64_t*>(kernels_.get()), __ATOMIC_ACQUIRE);
  std::erase_if(unfinished_, [&](uint64_t position) {
    if ((LengthAt(position) & BPF_RINGBUF_BUSY_BIT) != 0) return false;
    late_.push_back(position);
    return true;
  });
}

void BpfRing::PassUnfinished() {
  unfinished_.push_back(tail_);
  tail_ += BPF_RINGBUF_HDR_SZ + (LengthAt(tail_) & ~uint32_t{BPF_RINGBUF_BUSY_BIT});
}

void BpfRing::Release() {
  released_ = tail_;
  uint64_t position = tail_;
  for (const auto* held : {&unfinished_, &late_}) {
    for (const uint64_t one : *held) position = std::min(position, one);
  }
  __atomic_store_n(static_cast<uint64_t*>(ours_.get()), position, __ATOMIC_RELEASE);
}

}  // namespace kmem
