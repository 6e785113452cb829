#include "kmem/analysis/census/proc_files.h"

#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

Census CensusOfText(uint64_t (*read)(KindText, Census&), std::string_view text) {
  Census census;
  read({text, {}}, census);
  return census;
}

void AddProcUsage(ProcUsage& usage, uint64_t count, uint64_t bytes) {
  usage.count += count;
  usage.bytes += bytes;
}

}  // namespace

ProcFilePair FindProcFile(Capture& capture, std::string_view name) {
  ProcFilePair pair;
  for (const Snapshot& snapshot : capture.OuterSnapshots()) {
    const std::string* text = snapshot.Find(name);
    if (text == nullptr) continue;
    if (snapshot.phase == Snapshot::Phase::kEnd) {
      pair.end = text;
    } else if (pair.start == nullptr) {
      pair.start = text;
    }
  }
  return pair;
}

ProcUsageByName ParseSlabinfo(std::string_view text) {
  ProcUsageByName caches;
  for (const SlabRow& row :
       CensusOfText(ReadSlabinfo, text).slabinfo.value_or(std::vector<SlabRow>())) {
    AddProcUsage(caches[ComparableCacheName(row.name)], row.objects,
                 row.objects * row.object_bytes);
  }
  return caches;
}

ProcUsageByName ParseVmallocinfo(std::string_view text, uint64_t page_size) {
  ProcUsageByName callers;
  const Census census = CensusOfText(ReadVmallocinfo, text);
  if (!census.vmallocinfo) return callers;
  for (const auto& [code, areas] : *census.vmallocinfo) {
    if (areas.areas_with_pages == 0) continue;
    std::string caller = code.first.empty() ? "unknown" : code.first;
    if (!code.second.empty()) caller.append(" [").append(code.second) += ']';
    AddProcUsage(callers[caller], areas.areas_with_pages, areas.pages * page_size);
  }
  return callers;
}

ProcUsageByName ParseAllocinfo(std::string_view text) {
  ProcUsageByName tags;
  const Census census = CensusOfText(ReadAllocinfo, text);
  for (const AllocTag& tag : census.allocinfo) AddProcUsage(tags[tag.tag], tag.calls, tag.bytes);
  return tags;
}

std::map<std::string, uint64_t> ParseMeminfo(std::string_view text) {
  const MeminfoCounters all = CensusOfText(ReadMeminfo, text).meminfo.value_or(MeminfoCounters());
  std::map<std::string, uint64_t> counters(all.begin(), all.end());
  std::erase_if(counters, [](const auto& each) { return each.first.starts_with("HugePages_"); });
  return counters;
}

std::vector<uint64_t> ParseBuddyinfo(std::string_view text) {
  std::vector<uint64_t> blocks;
  const Census census = CensusOfText(ReadBuddyinfo, text);
  for (const ZonePages& zone : census.buddyinfo) {
    blocks.resize(zone.free_blocks.size());
    for (size_t order = 0; order < blocks.size(); ++order) blocks[order] += zone.free_blocks[order];
  }
  return blocks;
}

}  // namespace kmem
