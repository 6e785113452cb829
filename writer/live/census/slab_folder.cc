#include "kmem/writer/live/census/slab_folder.h"

#include <unistd.h>

#include <array>

#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {

SlabFolder::SlabFolder(SnapshotFiles& files, bool with_flags) {
  const std::string folder = "/sys/kernel/slab/";
  const auto names = TryListDirectory(files.root() + folder);
  if (!names) {
    files.MissPath("slab_aliases", folder);
    return;
  }
  listed_ = true;
  std::string reclaimable;
  for (const std::string& name : *names) {
    if (name.starts_with(':') || name.find_first_of(" \t\n") != std::string::npos) continue;
    const std::string path = folder + name;
    std::array<char, 256> target{};
    if (readlink((files.root() + path).c_str(), target.data(), target.size() - 1) > 0) {
      links_[name] = target.data();
    }
    if (const auto flag = with_flags ? files.Read(path + "/reclaim_account") : std::nullopt) {
      AppendWords(reclaimable, {name, Trim(*flag)});
    }
  }
  if (!reclaimable.empty()) files.Add("slab_reclaimable", std::move(reclaimable));
}

void SlabFolder::AddAliases(SnapshotFiles& files) {
  const std::string* slabinfo = files.Find("slabinfo");
  if (!listed_ || slabinfo == nullptr) return;
  std::string text;
  LineReader lines(*slabinfo);
  while (auto line = lines.Next()) {
    const auto shown = links_.find(std::string(TakeWord(*line)));
    if (shown == links_.end()) continue;
    std::string others;
    for (const auto& [name, target] : links_) {
      if (target == shown->second && name != shown->first) others.append(" ").append(name);
    }
    if (!others.empty()) text.append(shown->first).append(others).push_back('\n');
    links_.erase(shown);  // Two caches may have one name.
  }
  files.Add("slab_aliases", std::move(text));
}

}  // namespace kmem
