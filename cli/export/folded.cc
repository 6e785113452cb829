#include "kmem/cli/export/folded.h"

#include <algorithm>
#include <map>

#include "kmem/cli/render/escape.h"

namespace kmem {
namespace {

// The format has no quoting, so what would end a frame or a line becomes a visible escape.
std::string FoldedName(const Frame& frame) {
  std::string name;
  for (const char c : EscapeForTerminal(frame.label)) {
    if (c == ';') {
      name += "\\x3b";
    } else {
      name += c;
    }
  }
  // flamegraph.pl takes a line that ends in two numbers for a comparison of two profiles.
  const size_t last_word = name.find_last_not_of("0123456789.");
  if (last_word != std::string::npos && name[last_word] == ' ') name.replace(last_word, 1, "\\x20");
  return name;
}

}  // namespace

void WriteFolded(const AllocationProfile& profile, GraphWeight weight, const FrameTable& frames,
                 Output& output) {
  // Functions of different binaries can share a name, which is all that this format has. Numbering
  // the names in their order merges them, and sorts the lines without holding their text.
  std::map<std::string, std::vector<FrameId>> frames_by_name;
  for (FrameId id = 0; id < frames.size(); ++id) {
    frames_by_name[FoldedName(frames[id])].push_back(id);
  }
  std::vector<const std::string*> names;
  std::vector<uint32_t> name_of(frames.size());
  for (const auto& [name, ids] : frames_by_name) {
    for (const FrameId id : ids) name_of[id] = static_cast<uint32_t>(names.size());
    names.push_back(&name);
  }

  std::map<std::vector<uint32_t>, uint64_t> lines;
  for (const CallPath& path : profile.Paths(weight)) {
    if (path.weight == 0) continue;
    std::vector<uint32_t> line(path.frames.size());
    std::transform(path.frames.rbegin(), path.frames.rend(), line.begin(),
                   [&](FrameId id) { return name_of[id]; });
    uint64_t& sum = lines[std::move(line)];
    sum = SaturatingSum(sum, path.weight);
  }

  for (const auto& [line, sum] : lines) {
    std::string& text = output.text();
    for (const uint32_t name : line) text.append(*names[name]).push_back(';');
    text.back() = ' ';
    text.append(std::to_string(sum)).push_back('\n');
    output.FlushIfFull();
  }
}

}  // namespace kmem
