#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "kmem/format/scan.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

// Follows the allocators from the end of a recording to the end of its scan. An object that is
// freed meanwhile may go to one who leaks it, and its first owner must not get the blame. The
// recording's own buffers cannot stay for that, since they point to every object.
class ReuseWatch : private EventReceiver {
 public:
  // Memory that is no longer what the recording had there.
  struct Reuse {
    ScanKind kind;
    uint32_t size;  // For pages in frames, as `address` is then a pfn.
    uint64_t address;
  };
  using Listener = std::function<void(const Reuse&)>;

  // Claims what it needs, and throws Error if it cannot.
  ReuseWatch(const Tracefs& tracefs, const std::vector<uint32_t>& online_cpus);
  ~ReuseWatch() override;

  void Start();
  // Gives it what has gathered, and the rest on the watch's thread as it comes.
  void Listen(Listener listener);
  // False if some may have been missed.
  bool Stop();

 private:
  Collector::Likeness OnEvent(const Schema& schema, const NewEvent& event) override;
  bool OnEventLike(const Schema& /*schema*/, const Collector::Likeness& /*likeness*/,
                   uint64_t /*time_ns*/, uint32_t /*cpu*/, const Task& /*task*/,
                   uint64_t /*address*/) override {
    return false;
  }
  void OnRecord(HistoryRecord record) override;
  void OnNotice(const Notice& /*notice*/) override {}
  void OnReopened() override { whole_ = false; }

  std::unique_ptr<Backend> backend_;
  std::thread thread_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> whole_ = true;
  std::mutex mutex_;  // Guards the next two.
  Listener listener_;
  std::vector<Reuse> gathered_;
};

}  // namespace kmem
