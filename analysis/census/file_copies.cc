#include "kmem/analysis/census/file_copies.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kMostCopyBytes = size_t{200} << 20;
// A repeat shows among the first rows.
constexpr size_t kMostCopyKeys = 4096;
// A later copy may begin with rows that the earlier one lacked, such as new caches.
constexpr uint64_t kMostNewRows = 16;

size_t CountTextLines(std::string_view text) {
  return static_cast<size_t>(std::count(text.begin(), text.end(), '\n'));
}

}  // namespace

void FileCopies::AddLine(const TextKind& kind, const std::string& name, std::string_view line,
                         LineFit fit, Gap gap) {
  Open& open = open_[name];
  // Each of kmemleak's reports has the objects of the last, and its reader takes each once.
  if (gap == Gap::kCommand && kind.name != "kmemleak") Split(name, open, open.text.size());
  if (gap != Gap::kNone) {
    open.run_start = open.text.size();
    open.run_rows = 0;
    open.run_has_title = gap == Gap::kTitle;
  }
  if (!fit.key.empty()) {
    std::string key;
    for (std::string_view rest = fit.key; !rest.empty();) key.append(TakeWord(rest)) += ' ';
    if (const auto earlier = open.keys.find(key); earlier != open.keys.end()) {
      if (kind.repeats == TextKind::kRarely && earlier->second < open.run_start &&
          (open.run_has_title || open.run_rows <= kMostNewRows)) {
        Split(name, open, open.run_start);
      } else if (kind.repeats == TextKind::kNever ||
                 (earlier->second == open.first_key_at && !open.run_has_title)) {
        Split(name, open, open.text.size());
      }
    }
    if (open.keys.empty()) open.first_key_at = open.text.size();
    if (open.keys.size() < kMostCopyKeys) open.keys.emplace(std::move(key), open.text.size());
  }
  ++open.run_rows;
  open.text.append(line) += '\n';
  if (open.text.size() > kMostCopyBytes) {
    throw TooLarge(fmt::format("one copy of {} passes the limit of {}; give a part of it",
                               kind.name, FormatSize(kMostCopyBytes)));
  }
}

void FileCopies::Split(const std::string& name, Open& open, size_t at) {
  std::string rest = open.text.substr(at);
  open.text.resize(at);
  if (name.starts_with("alloc_traces")) {
    for (const std::string_view copy : SplitAllocTraces(open.text))
      AddCopy(name, std::string(copy));
  } else {
    AddCopy(name, std::move(open.text));
  }
  open = {.text = std::move(rest), .run_has_title = open.run_has_title};
}

void FileCopies::AddCopy(const std::string& name, std::string text) {
  // One line such as "file 3" can be in any text.
  if (text.empty() || (name.starts_with("memory.stat") && CountTextLines(text) < 2 &&
                       !text.starts_with("kernel") && !text.starts_with("slab"))) {
    return;
  }
  ++added_;
  Kept& kept = kept_[name];
  if (name == "kmemleak") {
    kept.last += text;
    kept.copies = 1;
    return;
  }
  // These have the same lines at every moment, so a shorter copy was cut, or is grep's.
  const bool fixed = name == "meminfo" || name == "buddyinfo" || name == "zoneinfo" ||
                     name == "pagetypeinfo" || name.starts_with("memory.stat");
  kept.passed_over = fixed && CountTextLines(text) < CountTextLines(kept.last);
  ++kept.copies;
  if (kept.passed_over) return;
  if (kept.first.empty() || (fixed && CountTextLines(kept.first) < CountTextLines(kept.last))) {
    kept.first = std::move(kept.last);
  }
  kept.last = std::move(text);
}

void FileCopies::EndFile() {
  for (auto& [name, open] : open_) Split(name, open, open.text.size());
  open_.clear();
}

std::vector<Snapshot> FileCopies::TakeSnapshots(std::vector<Notice>& notices) {
  Snapshot first{.phase = Snapshot::Phase::kStart};
  Snapshot last{.phase = Snapshot::Phase::kEnd};
  std::map<std::string, std::string> repeats;  // One for each kind.
  for (auto& [name, kept] : kept_) {
    if (kept.copies > 1) {
      const std::string kind = name.substr(0, name.find(':'));
      repeats.emplace(kind, fmt::format("the input has {} copies of {}; the last {}is shown",
                                        kept.copies, kind, kept.passed_over ? "whole one " : ""));
    }
    if (!kept.first.empty()) first.files.emplace_back(name, std::move(kept.first));
    last.files.emplace_back(name, std::move(kept.last));
  }
  kept_.clear();
  for (const auto& [kind, message] : repeats) {
    notices.push_back({"several_moments", message + ", and `kmem-report diff` compares two files"});
  }
  std::vector<Snapshot> snapshots;
  if (!first.files.empty()) snapshots.push_back(std::move(first));
  snapshots.push_back(std::move(last));
  return snapshots;
}

}  // namespace kmem
