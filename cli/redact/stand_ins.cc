#include "kmem/cli/redact/stand_ins.h"

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {

std::string StandIns::Numbered(std::string_view kind, std::string_view name) {
  std::string text(kind);
  size_t& number = numbers_[std::string(text).append(":").append(name)];
  if (number == 0) number = ++numbers_[text];
  return text + std::to_string(number);
}

std::string StandIns::TaskOf(std::string_view comm) {
  if (keep_.tasks) {
    tally_.Remains("task names (--keep tasks)");
    return std::string(comm);
  }
  tally_.Replaced("task names, by task1, task2, ...");
  return Numbered("task", comm);
}

std::string StandIns::CgroupOf(std::string_view path) {
  if (keep_.cgroups) {
    tally_.Remains("cgroup names (--keep cgroups)");
    return std::string(path);
  }
  std::string whole;
  std::string stand_in;
  for (const std::string_view part : Split(path, '/')) {
    if (part.empty()) continue;
    tally_.Replaced("cgroup names, by /cgroup1, /cgroup1/cgroup2, ...");
    stand_in.append("/").append(Numbered("cgroup", whole.append("/").append(part)));
  }
  return stand_in.empty() ? "/" : stand_in;
}

std::string StandIns::FileOf(std::string_view path) {
  if (path.empty()) return {};
  if (keep_.paths) {
    tally_.Remains("the paths of binaries and modules (--keep paths)");
    return std::string(path);
  }
  tally_.Removed("paths");
  return "/" + Numbered("file", path);
}

std::string StandIns::WithoutAddresses(std::string_view word) {
  constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";
  constexpr size_t kShortestAddress = 8;
  if (ParseDecimal(word)) return std::string(word);  // A counter.
  std::string text;
  while (!word.empty()) {
    const size_t digits = std::min(word.find_first_not_of(kHexDigits), word.size());
    const std::string_view run = word.substr(0, std::max<size_t>(digits, 1));
    if (digits >= kShortestAddress) {
      tally_.Replaced("addresses in the names of caches, by id1, id2, ...");
      text += Numbered("id", run);
    } else {
      text += run;
    }
    word.remove_prefix(run.size());
  }
  return text;
}

std::string StandIns::KernelText(std::string_view line) {
  std::string text(line);
  // SLAB's "size-32(DMA)" has no colon, and a cgroup's name may have any character.
  const size_t open = line.find('(');
  if (!keep_.cgroups && open != std::string_view::npos) {
    const size_t last = line.rfind(')');
    const size_t close = last != std::string_view::npos && last > open ? last : line.size();
    const std::string_view inside = line.substr(open + 1, close - open - 1);
    if (inside.find(':') != std::string_view::npos) {
      tally_.Replaced("cgroups in the names of caches, by group1, group2, ...");
      text.replace(open + 1, inside.size(), Numbered("group", inside));
    }
  }
  std::string words;
  for (const std::string_view word : Split(text, ' ')) {
    words.append(WithoutAddresses(word)).append(" ");
  }
  if (!words.empty()) words.pop_back();
  return words;
}

}  // namespace kmem
