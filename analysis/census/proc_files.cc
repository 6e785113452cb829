#include "kmem/analysis/census/proc_files.h"

#include "kmem/analysis/lifetimes/kmem_event.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kMostBuddyOrders = 64;

void AddProcUsage(ProcUsage& usage, uint64_t count, uint64_t bytes) {
  usage.count += count;
  usage.bytes += bytes;
}

}  // namespace

ProcFilePair FindProcFile(Capture& capture, std::string_view name) {
  ProcFilePair pair;
  for (const Snapshot& snapshot : capture.Snapshots()) {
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

std::optional<uint64_t> KmallocClassOf(std::string_view cache) {
  if (!cache.starts_with("kmalloc-") && !cache.starts_with("dma-kmalloc-")) return std::nullopt;
  return ParseSize(cache.substr(cache.rfind('-') + 1));
}

std::string ComparableCacheName(std::string_view cache) {
  const std::optional<uint64_t> size = KmallocClassOf(cache);
  return size ? KmallocCacheName(*size) : std::string(cache);
}

ProcUsageByName ParseSlabinfo(std::string_view text) {
  ProcUsageByName caches;
  LineReader lines(text);
  while (std::optional<std::string_view> line = lines.Next()) {
    const std::string_view name = TakeWord(*line);
    const std::optional<uint64_t> active = ParseDecimal(TakeWord(*line));
    TakeWord(*line);  // The room in the cache's slabs.
    const std::optional<uint64_t> size = ParseDecimal(TakeWord(*line));
    if (active && size) AddProcUsage(caches[ComparableCacheName(name)], *active, *active * *size);
  }
  return caches;
}

ProcUsageByName ParseVmallocinfo(std::string_view text, uint64_t page_size) {
  ProcUsageByName callers;
  LineReader lines(text);
  while (std::optional<std::string_view> line = lines.Next()) {
    TakeWord(*line);  // The addresses.
    TakeWord(*line);  // Their span, which counts the guard page.
    std::string caller;
    for (std::string_view word = TakeWord(*line); !word.empty(); word = TakeWord(*line)) {
      if (word.starts_with("pages=")) {
        const uint64_t pages = ParseDecimal(word.substr(word.find('=') + 1)).value_or(0);
        AddProcUsage(callers[caller.empty() ? "unknown" : caller], 1, pages * page_size);
        break;
      }
      caller.append(caller.empty() ? "" : " ").append(word.substr(0, word.find('+')));
    }
  }
  return callers;
}

ProcUsageByName ParseAllocinfo(std::string_view text) {
  ProcUsageByName tags;
  LineReader lines(text);
  while (std::optional<std::string_view> line = lines.Next()) {
    const std::optional<uint64_t> bytes = ParseDecimal(TakeWord(*line));
    const std::optional<uint64_t> calls = ParseDecimal(TakeWord(*line));
    // What follows the function, such as "accurate:no", can change while the tag stays.
    const std::string_view tag = Trim(line->substr(0, line->find(' ', line->find("func:"))));
    if (bytes && calls) AddProcUsage(tags[std::string(tag)], *calls, *bytes);
  }
  return tags;
}

std::map<std::string, uint64_t> ParseMeminfo(std::string_view text) {
  std::map<std::string, uint64_t> counters;
  LineReader lines(text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const size_t colon = line->find(':');
    if (colon == std::string_view::npos) continue;
    std::string_view rest = line->substr(colon + 1);
    const std::optional<uint64_t> kib = ParseDecimal(TakeWord(rest));
    if (kib && TakeWord(rest) == "kB") counters[std::string(line->substr(0, colon))] = *kib * 1024;
  }
  return counters;
}

std::vector<uint64_t> ParseBuddyinfo(std::string_view text) {
  std::vector<uint64_t> blocks;
  LineReader lines(text);
  while (std::optional<std::string_view> line = lines.Next()) {
    for (int word = 0; word < 4; ++word) TakeWord(*line);  // "Node 0, zone Normal"
    for (size_t order = 0; order < kMostBuddyOrders; ++order) {
      const std::optional<uint64_t> count = ParseDecimal(TakeWord(*line));
      if (!count) break;
      if (blocks.size() <= order) blocks.resize(order + 1);
      blocks[order] += *count;
    }
  }
  return blocks;
}

}  // namespace kmem
