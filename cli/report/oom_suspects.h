#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/census/incident.h"
#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/report.h"

namespace kmem {

// Finds the suspects of a recording as they stood at each of its incidents.
class OomSuspects {
 public:
  using Open = std::function<Capture(const std::vector<std::string>& paths)>;
  using ReplayUntil = std::function<Replay(Capture& capture, uint64_t time_ns)>;
  OomSuspects(Open open, ReplayUntil replay_until)
      : open_(std::move(open)), replay_until_(std::move(replay_until)) {}

  // The segments that the next incidents come from; none for a log.
  void SetRecording(const std::vector<std::string>& paths);
  // Empty for an incident that the recording does not cover.
  std::optional<Table> Find(const Incident& incident);
  void AddNotices(std::vector<Notice>& notices) const;

 private:
  void Note(const Notice& notice);

  Open open_;
  ReplayUntil replay_until_;
  std::vector<std::string> paths_;
  std::optional<Capture> capture_;
  uint64_t replays_ = 0;
  uint64_t left_out_ = 0;
  std::vector<Notice> notices_;  // The first of each kind.
};

}  // namespace kmem
