#include "kmem/writer/live/census/page_census.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <map>
#include <vector>

#include "kmem/format/page_flags.h"
#include "kmem/format/text.h"
#include "kmem/io/unique_fd.h"
#include "kmem/writer/live/kernel/ram_zones.h"

namespace kmem {
namespace {

// First and end frames, without overlaps. The file also has an entry for each frame of the holes
// between the zones, which can be terabytes wide.
std::map<uint64_t, uint64_t> FramesOfZones(std::string_view zoneinfo) {
  std::map<uint64_t, uint64_t> spans;
  while (!zoneinfo.empty()) {
    const std::string_view zone = zoneinfo.substr(0, zoneinfo.find("\nNode ", 1));
    zoneinfo.remove_prefix(zone.size());
    if (const auto span = ParseRamSpan(zone); span && span->present_pages != 0) {
      spans[span->first_pfn] = std::max(spans[span->first_pfn], span->end_pfn);
    }
  }
  uint64_t covered = 0;
  std::map<uint64_t, uint64_t> apart;
  for (const auto& [first, end] : spans) {
    if (end > covered) apart[std::max(first, covered)] = end;
    covered = std::max(covered, end);
  }
  return apart;
}

class PageTally {
 public:
  // Older kernels show most flags on the head of a compound page alone.
  void Add(uint64_t flags) {
    if ((flags & page_flag::kTail) != 0 && (first_ & page_flag::kHead) != 0) {
      ++run_;
    } else if (flags == first_ && (flags & page_flag::kHead) == 0) {
      ++run_;
    } else {
      EndRun();
      first_ = flags;
      run_ = 1;
    }
  }

  std::string Finish() {
    EndRun();
    std::string text;
    for (const auto& [key, pages] : pages_) {
      AppendWords(text, {Hex(key >> kOrderBits), std::to_string(key % (1U << kOrderBits)),
                         std::to_string(pages)});
    }
    return text;
  }

 private:
  static constexpr unsigned kOrderBits = 6;

  void EndRun() {
    if (run_ == 0) return;
    const uint64_t order = (first_ & page_flag::kHead) != 0 ? std::bit_width(run_) - 1 : 0;
    pages_[(first_ & page_flag::kCounted) << kOrderBits | order] += run_;
  }

  std::map<uint64_t, uint64_t> pages_;
  uint64_t first_ = 0;  // The flags of a run: one compound page, or single pages that are alike.
  uint64_t run_ = 0;
};

}  // namespace

void AddPageCensus(SnapshotFiles& files, uint64_t most_frames) {
  const char* const name = "kpageflags";
  const std::string path = "/proc/kpageflags";
  const UniqueFd file(open((files.root() + path).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return files.MissPath(name, path);
  const std::string* zoneinfo = files.Find("zoneinfo");
  const auto zones = FramesOfZones(zoneinfo != nullptr ? std::string_view(*zoneinfo) : "");
  uint64_t frames = 0;
  for (const auto& [first, end] : zones) frames += end - first;
  if (frames == 0) return files.Miss(name, "failed", "/proc/zoneinfo does not say where RAM is");
  if (frames > most_frames) {
    return files.Miss(name, "skipped", "it would delay the recording; run kmem-archive snapshot");
  }

  PageTally tally;
  std::vector<uint64_t> block(4096);
  for (const auto& [first, end] : zones) {
    for (uint64_t pfn = first; pfn < end;) {
      const auto wanted = static_cast<size_t>(std::min<uint64_t>(end - pfn, block.size()));
      const ssize_t bytes = pread(file.get(), block.data(), wanted * sizeof(uint64_t),
                                  static_cast<off_t>(pfn * sizeof(uint64_t)));
      if (bytes < 0) return files.MissPath(name, path);
      const size_t count = static_cast<size_t>(bytes) / sizeof(uint64_t);
      // Some kernels end the file at the last frame that they had when they booted.
      if (count == 0) return files.Miss(name, "failed", path + " ends before RAM does");
      for (size_t i = 0; i < count; ++i) tally.Add(block[i]);
      pfn += count;
    }
  }
  files.Add(name, tally.Finish());
}

}  // namespace kmem
