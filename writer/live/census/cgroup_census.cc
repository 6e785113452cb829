#include "kmem/writer/live/census/cgroup_census.h"

#include <dirent.h>

#include <cerrno>
#include <memory>
#include <set>
#include <span>

#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr const char* kCgroupV1Values[] = {  // NOLINT(modernize-avoid-c-arrays)
    "memory.usage_in_bytes", "memory.limit_in_bytes", "memory.kmem.usage_in_bytes",
    "memory.kmem.tcp.usage_in_bytes"};
constexpr const char* kCgroupV2Values[] = {  // NOLINT(modernize-avoid-c-arrays)
    "memory.current", "memory.max"};

// Word number `column` after `key`, on the line that starts with it.
std::optional<uint64_t> NumberAfterKey(std::string_view text, std::string_view key, int column) {
  LineReader lines(text);
  while (auto line = lines.Next()) {
    if (TakeWord(*line) != key) continue;
    while (--column > 0) TakeWord(*line);
    return ParseDecimal(TakeWord(*line));
  }
  return std::nullopt;
}

struct CgroupWalk {
  SnapshotFiles& files;
  const MemoryHierarchy& hierarchy;
  const char* name;
  std::string text;
  uint64_t cgroups = 0;
  bool whole = true;

  // A cgroup may be removed at any moment, and in version 2 need not have counters.
  void Failed(const std::string& path) {
    if (errno == ENOENT || errno == ENODEV) return;
    files.MissPath(name, path);
    whole = false;
  }

  void Visit(const std::string& path) {
    const std::string folder = hierarchy.folder + path + "/";
    const std::optional<std::string> stat = files.Read(folder + "memory.stat");
    if (!stat) Failed(folder);
    if (!stat && !path.empty()) return;  // Before Linux 5.8 the root of version 2 has none.
    ++cgroups;
    const std::string shown = hierarchy.top + path;
    AppendWords(text, {shown.empty() ? std::string_view("/") : shown});
    text += stat.value_or("");
    if (!hierarchy.v1) text += files.Read(folder + "cgroup.stat").value_or("");
    using Keys = std::span<const char* const>;
    for (const char* key : hierarchy.v1 ? Keys(kCgroupV1Values) : Keys(kCgroupV2Values)) {
      if (const auto value = files.Read(folder + key)) AppendWords(text, {key, Trim(*value)});
    }
    for (const std::string& child : Children(folder)) Visit(path + child);
  }

  // To look at each of a cgroup's many files would make the kernel keep an inode for it.
  std::set<std::string> Children(const std::string& folder) {
    std::set<std::string> children;
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir((files.root() + folder).c_str()),
                                                     closedir);
    if (!stream) Failed(folder);
    while (const dirent* entry = stream ? readdir(stream.get()) : nullptr) {
      const std::string child = std::string("/") + entry->d_name;
      if (entry->d_type == DT_DIR && child != "/." && child != "/..") children.insert(child);
    }
    return children;
  }
};

// Only the true root knows of them all. In a cgroup namespace another one is shown as "/".
std::optional<uint64_t> CountDyingCgroups(const CgroupWalk& walk) {
  const auto read = [&](const char* file) { return walk.files.Read(walk.hierarchy.folder + file); };
  if (walk.hierarchy.v1) {
    const std::string* table = walk.files.Find("cgroups");
    if (table == nullptr || !walk.whole || !read("/release_agent")) return std::nullopt;
    const std::optional<uint64_t> held = NumberAfterKey(*table, "memory", 2);
    if (!held) return std::nullopt;
    return *held - std::min(*held, walk.cgroups);
  }
  if (read("/cgroup.type")) return std::nullopt;
  const std::string stat = read("/cgroup.stat").value_or("");
  const std::optional<uint64_t> of_memory = NumberAfterKey(stat, "nr_dying_subsys_memory", 1);
  return of_memory ? of_memory : NumberAfterKey(stat, "nr_dying_descendants", 1);
}

}  // namespace

// The controller is in one hierarchy at most, and in that of version 2 only if in no other.
MemoryHierarchy FindMemoryHierarchy(std::string_view mountinfo) {
  MemoryHierarchy best;
  LineReader lines(mountinfo);
  while (auto line = lines.Next()) {
    // "ID PARENT DEVICE ROOT FOLDER OPTIONS... - TYPE SOURCE OPTIONS"
    const std::vector<std::string_view> words = Split(*line, ' ');
    if (words.size() < 10) continue;
    const std::string_view type = words[words.size() - 3];
    const std::string options = "," + std::string(words.back()) + ",";
    const bool v1 = type == "cgroup" && options.find(",memory,") != std::string::npos;
    if (!v1 && (type != "cgroup2" || best.v1)) continue;
    const std::string_view top = words[3] == "/" ? "" : words[3];
    if (best.folder.empty() || v1 != best.v1 || top.size() < best.top.size()) {
      best = {v1, std::string(words[4]), std::string(top)};
    }
  }
  return best;
}

void AddCgroupCensus(SnapshotFiles& files) {
  files.Copy("cgroups", "/proc/cgroups");
  const MemoryHierarchy hierarchy =
      FindMemoryHierarchy(files.Read("/proc/self/mountinfo").value_or(""));
  if (hierarchy.folder.empty()) {
    return files.Miss("cgroup_v2", "absent", "no hierarchy of memory cgroups is mounted");
  }
  CgroupWalk walk{files, hierarchy, hierarchy.v1 ? "cgroup_v1" : "cgroup_v2"};
  walk.Visit("");
  if (const std::optional<uint64_t> dying = CountDyingCgroups(walk)) {
    files.Add("dying_cgroups", std::to_string(*dying) + "\n");
  } else {
    files.Miss("dying_cgroups", "absent",
               "the root cgroup is out of sight, or does not count them");
  }
  files.Add(walk.name, std::move(walk.text));
}

}  // namespace kmem
