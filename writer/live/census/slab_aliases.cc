#include "kmem/writer/live/census/slab_aliases.h"

#include <unistd.h>

#include <array>
#include <map>

#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {

std::optional<std::string> ReadSlabAliases(std::string_view slabinfo, const std::string& root) {
  const std::string folder = root + "/sys/kernel/slab/";
  const auto names = TryListDirectory(folder);
  if (!names) return std::nullopt;
  // A cache that can be merged is a folder such as ":0000192", with a link for each of its names.
  std::map<std::string, std::string> targets;
  for (const std::string& name : *names) {
    std::array<char, 256> target{};
    if (name.find_first_of(" \t\n") == std::string::npos &&
        readlink((folder + name).c_str(), target.data(), target.size() - 1) > 0) {
      targets[name] = target.data();
    }
  }
  std::string text;
  LineReader lines(slabinfo);
  while (auto line = lines.Next()) {
    const auto shown = targets.find(std::string(TakeWord(*line)));
    if (shown == targets.end()) continue;
    std::string others;
    for (const auto& [name, target] : targets) {
      if (target == shown->second && name != shown->first) others.append(" ").append(name);
    }
    if (!others.empty()) text.append(shown->first).append(others).push_back('\n');
    targets.erase(shown);  // Two caches may have one name.
  }
  return text;
}

}  // namespace kmem
