#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace kmem {

// Puts raw records from several nearly ordered streams in time order. It is quickest when each
// stream's records come many in a row. Records of equal time keep the order of their arrival.
class RecordSorter {
 public:
  struct Record {
    uint64_t time_ns = 0;
    uint32_t tag = 0;        // The caller's own: a CPU, say.
    std::string_view bytes;  // Valid during the call that takes the record.
  };
  using Consumer = std::function<void(const Record&)>;

  static constexpr size_t kDefaultMaxBytes = size_t{8} << 20;

  // `consume` must not call the sorter. Once more than `max_bytes` wait, Add releases the oldest
  // half, so that a record which comes later still may be out of order. None is ever dropped.
  explicit RecordSorter(Consumer consume, size_t max_bytes = kDefaultMaxBytes);
  ~RecordSorter();

  // Copies `bytes`.
  void Add(uint64_t time_ns, uint32_t tag, std::string_view bytes);
  // Consumes, in order, every record whose time is at most `watermark_ns`.
  void Release(uint64_t watermark_ns);
  void ReleaseAll() { Release(UINT64_MAX); }

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// For stacks that pass through a sorter behind their event: moves the last `count` frames, which
// must be there in the host's byte order, from `bytes` to `frames`.
void TakeTrailingFrames(std::string_view& bytes, size_t count, std::vector<uint64_t>& frames);

}  // namespace kmem
