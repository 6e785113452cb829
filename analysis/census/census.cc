// Reads the files of a snapshot. spec/FORMAT.md describes those that the writer makes up.
#include "kmem/analysis/census/census.h"

#include <algorithm>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

uint64_t ReadCgroupTree(std::string_view text, Census& census) {
  uint64_t unread = 0;
  while (!text.empty()) {
    const std::string_view cgroup = text.substr(0, text.find("\n/"));
    text.remove_prefix(std::min(cgroup.size() + 1, text.size()));
    const std::string_view path = cgroup.substr(0, cgroup.find('\n'));
    // A limit may be "max", which is no fault.
    ReadMemoryStat({cgroup.substr(path.size()), path}, census);
    if (!path.starts_with('/')) ++unread;
  }
  return unread;
}

void ReadSlabAliases(std::string_view line, Census& census) {
  std::vector<std::string>& aliases = census.slab_aliases[std::string(TakeWord(line))];
  while (!line.empty()) aliases.emplace_back(TakeWord(line));
}

void ReadDmaExporter(std::string_view line, Census& census) {
  const std::optional<uint64_t> bytes = TakeDecimal(line);
  const std::optional<uint64_t> count = TakeDecimal(line);
  if (bytes && count) census.dma_buffers.push_back({std::string(Trim(line)), *bytes, *count});
}

void ReadCacheHolder(std::string_view line, Census& census) {
  const std::optional<uint64_t> bytes = TakeDecimal(line);
  const std::optional<uint64_t> objects = TakeDecimal(line);
  const std::string_view symbol = TakeWord(line);
  const std::string_view module = TakeWord(line);
  if (!bytes || !objects || module.empty()) return;
  census.holders.push_back(
      {std::string(Trim(line)), CodeName(symbol, module == "-" ? "" : module), *objects, *bytes});
}

// "TCP: inuse 3 orphan 0 tw 0 alloc 4 mem 1"
void ReadSocketPages(std::string_view line, Census& census) {
  const size_t at = line.find(" mem ");
  if (at == std::string_view::npos) return;
  line.remove_prefix(at + 4);
  census.socket_pages = CappedSum(census.socket_pages.value_or(0), TakeDecimal(line).value_or(0));
}

void ReadMissingFile(std::string_view line, Census& census) {
  const std::string name(TakeWord(line));
  // What the kernel does not offer is no news.
  if (TakeWord(line) != "absent")
    census.missing.push_back(name + " (" + std::string(Trim(line)) + ")");
}

void ReadOwnFile(std::string_view name, std::string_view text, Census& census) {
  void (*read_line)(std::string_view, Census&) = nullptr;
  if (name == "slab_aliases") read_line = ReadSlabAliases;
  if (name == "dma_buffers") read_line = ReadDmaExporter;
  if (name == "holders") read_line = ReadCacheHolder;
  if (name == "net/sockstat") read_line = ReadSocketPages;
  if (name == "missing") read_line = ReadMissingFile;
  if (name == "dying_cgroups") census.dying_cgroups = TakeDecimal(text);
  if (read_line == nullptr) return;
  LineReader lines(text);
  while (const std::optional<std::string_view> line = lines.Next()) read_line(*line, census);
}

}  // namespace

Census ReadCensus(const Snapshot& snapshot) {
  Census census;
  for (const auto& [full_name, text] : snapshot.files) {
    // TextSorter puts a cgroup's or a cache's name after a colon.
    const std::string_view name = std::string_view(full_name).substr(0, full_name.find(':'));
    const std::string_view label =
        std::string_view(full_name).substr(std::min(name.size() + 1, full_name.size()));
    uint64_t unread = 0;
    if (const TextKind* kind = FindTextKind(name == "page_owner_stacks" ? "page_owner" : name)) {
      unread = kind->read({text, label}, census);
    } else if (name == "cgroup_v1" || name == "cgroup_v2") {
      unread = ReadCgroupTree(text, census);
    } else {
      ReadOwnFile(name, text, census);
    }
    if (unread != 0) census.unread_lines[std::string(name)] += unread;
  }
  return census;
}

}  // namespace kmem
