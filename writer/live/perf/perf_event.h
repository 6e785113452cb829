#pragma once

#include <linux/perf_event.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kmem/format/error.h"
#include "kmem/io/unique_fd.h"
#include "kmem/writer/decode/perf_record.h"

// Thin layers over perf_event_open(2).
namespace kmem {

inline constexpr int32_t kPerfAnyTask = -1;
inline constexpr int32_t kPerfThisThread = 0;
inline constexpr int kPerfAnyCpu = -1;

// A disabled event that samples every hit with its id, task and time. The CPU is its buffer's.
perf_event_attr MakePerfAttr(uint32_t type, uint64_t config, bool monotonic);
// One that never fires: it owns a buffer, or carries task records.
perf_event_attr MakeDummyPerfAttr(bool monotonic);
PerfRecordParser MakePerfParser(const perf_event_attr& attr);

// Empty, with errno set, if the kernel refuses.
UniqueFd TryOpenPerfEvent(const perf_event_attr& attr, int32_t tid, int cpu);
// Names what is missing, and the remedy.
Error PerfOpenError(std::string_view event, int error_number);

struct PerfCounter {
  uint64_t hits = 0;  // Those that passed the filter, whether or not the buffer had room.
  uint64_t enabled_ns = 0;
  uint64_t id = 0;
};
PerfCounter ReadPerfCounter(int event);

// How many BPF programs anyone has attached to the tracepoint of `event`. Empty if the kernel does
// not tell: before Linux 4.16, or without CAP_PERFMON.
std::optional<uint32_t> CountBpfPrograms(int event);

// The buffer of one event, which others may share.
class PerfRing {
 public:
  // `bytes` is a power of two, and at least a page. Empty, with errno set, if it cannot be mapped.
  static std::optional<PerfRing> Map(UniqueFd owner, uint32_t bytes);
  PerfRing(PerfRing&& other) noexcept;
  PerfRing& operator=(PerfRing&&) = delete;
  ~PerfRing();

  int fd() const { return owner_.get(); }

  // Takes note of the records that the kernel has finished by now.
  void Refresh();
  // The oldest of those, valid until Pop; empty when none is left.
  std::string_view Front();
  void Pop(size_t record_bytes);
  // Gives the room of the popped records back to the kernel. Pop does so too, now and then.
  void Release();

  // Whether the kernel may have lacked room for a record since the last call.
  bool TakeCrowded();

 private:
  PerfRing(UniqueFd owner, char* memory, uint32_t bytes);
  uint32_t Head() const;

  UniqueFd owner_;
  char* memory_;
  const char* data_;
  uint32_t bytes_;
  // Positions wrap at 32 bits, as they do in a 32-bit kernel.
  uint32_t head_ = 0;
  uint32_t tail_ = 0;
  uint32_t released_ = 0;
  bool crowded_ = false;
  std::string joined_;  // A record that runs over the buffer's end.
};

}  // namespace kmem
