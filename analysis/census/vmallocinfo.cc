// /proc/vmallocinfo, from mm/vmalloc.c:
// 0xSTART-0xEND SIZE [CALLER [[MODULE]]] [pages=N] [phys=ADDRESS] [FLAG...] [N0=N...]
#include <array>
#include <bit>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/stack_line.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr auto kVmallocFlags = std::to_array<std::string_view>(
    {"ioremap", "sparse", "vmalloc", "vmap", "user", "dma-coherent", "vpages", "vm_map_ram",
     "unpurged", "vm_area", "lowmem", "static", "module"});

struct VmallocLine {
  LineFit fit;
  uint64_t size = 0;
  uint64_t pages = 0;
  std::string_view caller;
  std::string_view module;
  bool freed = false;
};

// Gives the start, or "" if it is hidden.
// The addresses may be hashed, zeroed, or "(____ptrval____)" and "    (null)" with their blanks.
std::optional<std::string_view> TakeVmallocRange(std::string_view& line) {
  const size_t dash = line.substr(0, 24).find("-0x");
  if (!line.starts_with("0x") || dash == std::string_view::npos) return std::nullopt;
  const std::string_view start = line.substr(0, dash);
  line.remove_prefix(dash + 3);
  TakeWord(line);
  return ParseHex(start).value_or(0) != 0 ? start : std::string_view();
}

VmallocLine ParseVmallocLine(std::string_view line) {
  const std::optional<std::string_view> range = TakeVmallocRange(line);
  const std::optional<uint64_t> size = range ? TakeDecimal(line) : std::nullopt;
  if (!size) return {};
  VmallocLine area{.fit = {LineFit::kBroken}, .size = *size};
  bool may_be_cut = true;
  for (size_t position = 0; !Trim(line).empty(); ++position) {
    const std::string_view word = TakeWord(line);
    const size_t equals = word.find('=');
    if (IsListed(word, kVmallocFlags)) {
      area.freed = area.freed || word == "unpurged";
      if (word == "vm_map_ram") area.caller = word;
      may_be_cut = false;
    } else if (word.starts_with("pages=")) {
      const std::optional<uint64_t> pages = ParseDecimal(word.substr(equals + 1));
      if (!pages) return area;
      area.pages = *pages;
      may_be_cut = true;  // A flag always follows.
    } else if (equals != std::string_view::npos) {
      continue;  // The physical address, the pages of each node, or a vendor's own.
    } else if (const auto frame = position == 0 ? ParseStackLine(word) : std::nullopt) {
      area.caller = frame->function;
      may_be_cut = false;
    } else if (position == 1 && word.size() > 2 && word.starts_with('[') && word.ends_with(']')) {
      area.module = word.substr(1, word.size() - 2);
    } else {
      return area;
    }
  }
  if (!may_be_cut) area.fit = {LineFit::kRow, *range};
  return area;
}

}  // namespace

LineFit FitVmallocinfo(std::string_view line) { return ParseVmallocLine(line).fit; }

uint64_t ReadVmallocinfo(KindText text, Census& census) {
  std::map<CodeName, VmallocAreas>& callers = census.vmallocinfo.emplace();
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const VmallocLine area = ParseVmallocLine(*line);
    if (area.fit.role != LineFit::kRow) ++unread;
    if (area.fit.role != LineFit::kRow || area.freed) continue;
    VmallocAreas& sum = callers[{std::string(area.caller), std::string(area.module)}];
    ++sum.areas;
    sum.mapped_bytes = CappedSum(sum.mapped_bytes, area.size);
    if (area.pages == 0 || area.pages >= area.size) continue;
    ++sum.areas_with_pages;
    sum.pages = CappedSum(sum.pages, area.pages);
    // The size counts one guard page.
    const uint64_t page_size = area.size / (area.pages + 1);
    if (area.size % (area.pages + 1) == 0 && std::has_single_bit(page_size)) {
      ++census.vmalloc_page_sizes[page_size];
    }
  }
  return unread;
}

}  // namespace kmem
