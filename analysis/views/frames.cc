#include "kmem/analysis/views/frames.h"

#include <fmt/core.h>

namespace kmem {

FrameTable::FrameTable(Replay& replay, FrameDetail detail)
    : catalog_(replay.catalog()), detail_(detail) {
  if (detail == FrameDetail::kLine) lines_ = std::make_unique<SourceLines>(replay.names());
}

std::vector<FrameId> FrameTable::FramesOf(std::span<const SiteId> sites) {
  std::vector<FrameId> frames;
  frames.reserve(sites.size());
  for (const SiteId site : sites) {
    if (by_site_[site].empty()) by_site_[site] = Expand(site);
    for (const FrameId frame : by_site_[site]) frames.push_back(frame);
  }
  return frames;
}

bool FrameTable::Before(FrameId a, FrameId b) const {
  return std::tie(frames_[a].label, frames_[a].object, a) <
         std::tie(frames_[b].label, frames_[b].object, b);
}

std::vector<FrameId> FrameTable::Expand(SiteId id) {
  const Site& site = catalog_.site(id);
  std::vector<FrameId> frames;
  if (lines_ && site.address) {
    for (const SourceFrame& line : lines_->Frames(site.location)) {
      frames.push_back(Intern(id, line.function.empty() ? site.Function() : line.function,
                              fmt::format("{}:{}", line.file, line.line)));
    }
  }
  if (frames.empty()) {
    frames.push_back(
        Intern(id, detail_ == FrameDetail::kOffset ? site.Text() : site.Function(), std::nullopt));
  }
  return frames;
}

FrameId FrameTable::Intern(SiteId id, std::optional<std::string> function,
                           std::optional<std::string> source) {
  const Site& site = catalog_.site(id);
  const std::string_view object = site.location.object;
  // Static functions can share a name, and then only the address tells their calls apart.
  const uint64_t place =
      detail_ == FrameDetail::kOffset && !site.user ? site.address.value_or(0) : 0;
  const auto [entry, added] =
      ids_.try_emplace(Key(function.value_or(""), object, source.value_or(""), site.user, place),
                       static_cast<FrameId>(frames_.size()));
  if (!added) return entry->second;

  Frame frame{
      .function = std::move(function), .source = std::move(source), .user = site.user, .site = id};
  if (!object.empty()) frame.object = object;
  frame.label = frame.function.value_or("[unknown]");
  if (const auto module = site.Module()) frame.label += fmt::format(" [{}]", *module);
  if (frame.source) frame.label += " " + *frame.source;
  frames_.push_back(std::move(frame));
  return entry->second;
}

}  // namespace kmem
