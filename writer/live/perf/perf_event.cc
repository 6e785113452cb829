#include "kmem/writer/live/perf/perf_event.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <ctime>

#include "kmem/format/bytes.h"
#include "kmem/format/prefetch.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

size_t PerfControlBytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

// A 32-bit program cannot count on reading 64 bits at once, and the kernel masks both positions.
uint32_t* LowHalfOfPosition(char* memory, size_t offset) {
  return reinterpret_cast<uint32_t*>(memory + offset + (kHostByteOrder == ByteOrder::kBig ? 4 : 0));
}

std::string RemedyForPerfRefusal() {
  if (geteuid() == 0) {
    return "a container, lockdown or security policy forbids perf events: run on the host, or "
           "with CAP_PERFMON (CAP_SYS_ADMIN before Linux 5.8)";
  }
  const std::string level = TryReadFile("/proc/sys/kernel/perf_event_paranoid").value_or("unknown");
  return fmt::format(
      "run with sudo or CAP_PERFMON, or set kernel.perf_event_paranoid to -1 (it is {})",
      Trim(level));
}

}  // namespace

perf_event_attr MakePerfAttr(uint32_t type, uint64_t config, bool monotonic) {
  perf_event_attr attr{};
  attr.size = sizeof attr;
  attr.type = type;
  attr.config = config;
  attr.sample_period = 1;
  attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
  attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_ID;
  attr.disabled = 1;
  attr.sample_id_all = 1;
  if (monotonic) {
    attr.use_clockid = 1;
    attr.clockid = CLOCK_MONOTONIC;
  }
  return attr;
}

perf_event_attr MakeDummyPerfAttr(bool monotonic) {
  return MakePerfAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, monotonic);
}

PerfRecordParser MakePerfParser(const perf_event_attr& attr) {
  return {{.type = attr.type,
           .config = attr.config,
           .sample_type = attr.sample_type,
           .sample_period = attr.sample_period,
           .sample_id_all = true},
          kHostByteOrder};
}

UniqueFd TryOpenPerfEvent(const perf_event_attr& attr, int32_t tid, int cpu) {
  perf_event_attr writable = attr;  // The kernel writes its own size there if ours is too large.
  return UniqueFd(static_cast<int>(
      syscall(SYS_perf_event_open, &writable, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC)));
}

Error PerfOpenError(std::string_view event, int error_number) {
  std::string remedy = "try --backend tracefs";
  if (error_number == EACCES || error_number == EPERM) {
    remedy = RemedyForPerfRefusal();
  } else if (error_number == ENOSYS) {
    remedy = "build the kernel with CONFIG_PERF_EVENTS=y, or use --backend tracefs";
  } else if (error_number == EMFILE) {
    remedy = "raise `ulimit -n`, or choose fewer events or CPUs";
  }
  return SystemError(fmt::format("perf_event_open for {}", event), error_number, remedy);
}

PerfCounter ReadPerfCounter(int event) {
  PerfCounter counter;
  if (read(event, &counter, sizeof counter) < 0) throw SystemError("reading a perf event", errno);
  return counter;
}

std::optional<uint32_t> CountBpfPrograms(int event) {
  std::array<uint32_t, 2> query{};  // A perf_event_query_bpf with room for no ids, and its count.
  if (ioctl(event, PERF_EVENT_IOC_QUERY_BPF, query.data()) == 0) return query[1];
  if (errno == EOPNOTSUPP) return 0;  // Built without CONFIG_BPF_EVENTS.
  return std::nullopt;
}

std::optional<PerfRing> PerfRing::Map(UniqueFd owner, uint32_t bytes) {
  void* memory =
      mmap(nullptr, PerfControlBytes() + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, owner.get(), 0);
  if (memory == MAP_FAILED) return std::nullopt;
  return PerfRing(std::move(owner), static_cast<char*>(memory), bytes);
}

PerfRing::PerfRing(UniqueFd owner, char* memory, uint32_t bytes)
    : owner_(std::move(owner)),
      memory_(memory),
      data_(memory + PerfControlBytes()),
      bytes_(bytes) {}

PerfRing::PerfRing(PerfRing&& other) noexcept
    : owner_(std::move(other.owner_)),
      memory_(std::exchange(other.memory_, nullptr)),
      data_(other.data_),
      bytes_(other.bytes_),
      head_(other.head_),
      tail_(other.tail_),
      released_(other.released_),
      crowded_(other.crowded_) {}

PerfRing::~PerfRing() {
  if (memory_ != nullptr) munmap(memory_, PerfControlBytes() + bytes_);
}

uint32_t PerfRing::Head() const {
  return __atomic_load_n(LowHalfOfPosition(memory_, offsetof(perf_event_mmap_page, data_head)),
                         __ATOMIC_ACQUIRE);
}

void PerfRing::Refresh() { head_ = Head(); }

std::string_view PerfRing::Front() {
  if (tail_ == head_) return {};
  const uint32_t at = tail_ & (bytes_ - 1);
  // Another CPU wrote the records, and each one's size must arrive before the next can be found.
  constexpr uint32_t kAhead = 1024;
  if (head_ - tail_ > 2 * kAhead) {
    PrefetchBeyond(data_[at], kAhead);
    PrefetchBeyond(data_[at], kAhead + 64);
  }
  const uint32_t size = PerfRecordHeader::At(data_ + at, kHostByteOrder).size;
  if (size < PerfRecordHeader::kBytes || size > head_ - tail_) {
    throw Error("perf buffer: the kernel wrote a malformed record; try --backend tracefs");
  }
  if (size <= bytes_ - at) return {data_ + at, size};
  joined_.assign(data_ + at, bytes_ - at);
  joined_.append(data_, size - joined_.size());
  return joined_;
}

void PerfRing::Pop(size_t record_bytes) {
  // The kernel reads the tail for every event, so each store to it costs that CPU a cache miss.
  constexpr uint32_t kReleaseStep = 64 << 10;
  tail_ += static_cast<uint32_t>(record_bytes);
  if (tail_ - released_ >= kReleaseStep) Release();
}

void PerfRing::Release() {
  constexpr uint32_t kLargestRecord = 8192 + 2048;  // The kernel's largest payload, and a stack.
  if (tail_ == released_) return;
  __atomic_store_n(LowHalfOfPosition(memory_, offsetof(perf_event_mmap_page, data_tail)), tail_,
                   __ATOMIC_SEQ_CST);
  crowded_ |= Head() - released_ + kLargestRecord > bytes_;
  released_ = tail_;
}

bool PerfRing::TakeCrowded() { return std::exchange(crowded_, false); }

}  // namespace kmem
