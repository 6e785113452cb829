#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "kmem/analysis/census/kernel_log.h"
#include "kmem/format/error.h"
#include "kmem/io/input_file.h"
#include "kmem/reader/capture.h"

namespace kmem {

// Reads logs one after another, and passes each incident on once, however many of them have it.
class OomLogs {
 public:
  // `number` counts from 1.
  using Take = std::function<void(const Incident& incident, uint64_t number)>;
  explicit OomLogs(Take take) : take_(std::move(take)) {}

  // Spares the search for repeats.
  void ExpectOneLog() { only_log_ = true; }

  // Each returns whether it found a kernel's log.
  bool Read(InputFile file);
  bool Read(std::span<Capture> segments);  // Of one recording, in order.

  std::vector<Notice> notices() const;

 private:
  bool ReadOne(const std::string& name, const std::function<void(KernelLogReader&)>& feed);
  bool IsRepeat(const Incident& incident);

  Take take_;
  uint64_t incidents_ = 0;
  uint64_t repeats_ = 0;
  uint64_t assumed_page_sizes_ = 0;
  uint64_t unnamed_flags_ = 0;
  std::vector<Notice> notices_;

  struct Seen {
    uint64_t log = 0;
    std::optional<uint64_t> time_ns;
  };
  bool only_log_ = false;
  uint64_t log_ = 0;
  std::unordered_multimap<uint64_t, Seen> seen_;  // By fingerprint.
};

}  // namespace kmem
