#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/io/unique_fd.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

// The kprobe events of one recording. They belong to the whole machine and outlive a killed
// process, so whoever comes next removes them. The kernel refuses that for an event in use, and
// until they are in use a lock guards them.
class KprobeGroup {
 public:
  explicit KprobeGroup(Tracefs top);
  KprobeGroup(const KprobeGroup&) = delete;
  KprobeGroup& operator=(const KprobeGroup&) = delete;
  // Whatever uses the events must be gone by now.
  ~KprobeGroup();

  const std::string& system() const { return system_; }

  // `definition` is "FUNCTION ARGUMENTS". Gives the event's name within the system. Empty, with
  // errno set, if the kernel refuses it.
  std::optional<std::string> Add(bool at_return, std::string_view definition);
  void RemoveLast();
  // Call it when every event has been opened or enabled.
  void Unlock() { lock_ = UniqueFd(); }

  struct Counts {
    uint64_t hits = 0;
    uint64_t misses = 0;  // How often the kernel could not run the probe.
  };
  std::map<std::string, Counts> ReadCounts() const;  // By name.

  // Removes the events of recorders that are gone, unless another is just adding its own.
  static void Sweep(const Tracefs& top);

 private:
  Tracefs top_;
  UniqueFd lock_;
  std::string id_;
  std::string system_;
  std::vector<std::string> events_;
};

}  // namespace kmem
