#include "kmem/writer/live/census/removed_cgroups.h"

#include <algorithm>

#include "kmem/writer/live/census/snapshot_files.h"

namespace kmem {

void RemovedCgroups::Add(const std::string& path, uint64_t time_ns) {
  constexpr size_t kMost = 4096;
  times_ns_[path] = time_ns;
  if (times_ns_.size() <= kMost) return;
  times_ns_.erase(
      std::min_element(times_ns_.begin(), times_ns_.end(),
                       [](const auto& a, const auto& b) { return a.second < b.second; }));
}

void RemovedCgroups::AddTo(Snapshot& snapshot) const {
  std::string text;
  for (const auto& [path, time_ns] : times_ns_) AppendWords(text, {std::to_string(time_ns), path});
  if (!text.empty()) snapshot.files.emplace_back("removed_cgroups", std::move(text));
}

}  // namespace kmem
