#include "kmem/cli/common/source_options.h"

#include <fmt/core.h>

#include <bit>

#include "kmem/format/bytes.h"
#include "kmem/format/text.h"
#include "kmem/io/input.h"
#include "kmem/writer/decode/page_pairs.h"

namespace kmem {
namespace {

struct StatedLayout {
  uint64_t struct_page_size;
  PagePair pair;
};

StatedLayout ParseStatedLayout(const std::string& text) {
  const std::vector<std::string_view> parts = Split(text, ',');
  if (parts.size() == 3) {
    const std::optional<uint64_t> size = ParseNumber(Trim(parts[0]));
    const std::optional<uint64_t> pfn = ParseNumber(Trim(parts[1]));
    const std::optional<uint64_t> page = ParseHex(Trim(parts[2]));
    if (size && pfn && page && *size >= 8 && *size <= 4096) return {*size, {*page, *pfn}};
  }
  throw UsageError(
      fmt::format("--page-layout: \"{}\" is not SIZE,PFN,ADDRESS; give sizeof(struct page), any "
                  "pfn and the hex "
                  "address of its struct page, as in 64,0,0xffffea0000000000",
                  text));
}

PageLayout SolveLayoutFromText(const std::string& path, const Target& target) {
  const TextPagePairs found = FindPagePairs(ReadTextInput(path));
  if (found.pairs.size() < 3) {
    throw Error(fmt::format(
        "{}: it has {} different page=/pfn= pairs and three are needed; give the kernel's text of "
        "some kmem:mm_page_alloc events from the same boot",
        path, found.pairs.size()));
  }
  std::optional<PageLayout> layout = SolvePageLayout(
      found.pairs, target.word_bits.value_or(found.word_bits),
      PageArrayOfArch(target.arch.value_or("")), found.from_kprobe ? "kprobe" : "trace_text");
  if (!layout) {
    throw Error(
        path +
        ": its page=/pfn= pairs fit no layout: the pointers are hashed, or perf or trace-cmd "
        "printed them; read tracefs's own `trace` with options/hash-ptr at 0");
  }
  return std::move(*layout);
}

}  // namespace

void SourceOptions::Declare(Options& options) {
  options.Group("What the file does not say about its target");
  options.Text("--kallsyms", "FILE", "A copy of the target's /proc/kallsyms", symbols.kallsyms);
  options.Text("--modules", "FILE", "A copy of the target's /proc/modules", symbols.modules);
  options.Text("-k,--vmlinux", "FILE", "The target's kernel, with symbols", symbols.vmlinux);
  options.Text("--symfs", "DIR", "A copy of the target's root file system", symbols.symfs);
  options.Text("--buildid-dir", "DIR", "A folder of binaries by build-id, such as perf's ~/.debug",
               symbols.buildid_dir);
  options.Each("--page-layout", "SIZE,PFN,ADDRESS",
               "sizeof(struct page), a pfn, and the address of its struct page",
               [this](const std::string& value) {
                 ParseStatedLayout(value);
                 page_layout = value;
                 page_layout_from.clear();
               });
  options.Each("--page-layout-from", "FILE",
               "Solve the page layout from ftrace text of the same boot",
               [this](const std::string& value) {
                 page_layout_from = value;
                 page_layout.clear();
               });
  options.Each("--page-size", "BYTES", "The target's page size", [this](const std::string& value) {
    page_size = ParseSize(value);
    if (!page_size || !std::has_single_bit(*page_size) || *page_size < 1024 ||
        *page_size > 1 << 20) {
      throw UsageError(fmt::format(
          "--page-size: \"{}\" is no page size; give a power of two such as 4096 or 64K", value));
    }
  });
  options.Text("--formats", "DIR",
               "The target's tracefs events folder, for an unfinished perf.data", formats);
}

std::optional<PageLayout> SourceOptions::LoadPageLayout(const Target& target) const {
  if (!page_layout_from.empty()) return SolveLayoutFromText(page_layout_from, target);
  if (page_layout.empty()) return std::nullopt;
  const auto [size, pair] = ParseStatedLayout(page_layout);
  const uint32_t word_bits = target.word_bits.value_or(64);
  if (pair.page > AllOnes(word_bits / 8)) {
    throw Error(fmt::format(
        "--page-layout: {} is no address of a {}-bit kernel; give the recorded target's layout",
        Hex(pair.page), word_bits));
  }
  return LinearPageLayout(size, pair.pfn, pair.page, word_bits, "user");
}

bool SourceOptions::ApplyPageSize(Facts& facts) const {
  if (!page_size) return false;
  const bool was_assumed = std::erase(facts.target.assumed, "page_size") != 0;
  std::erase_if(facts.recording.notices,
                [](const Notice& notice) { return notice.kind == "assumed_page_size"; });
  if (facts.target.page_size && facts.target.page_size != page_size && !was_assumed) {
    facts.recording.notices.push_back(
        {"page_size_overridden", fmt::format("--page-size {} is used, though the file says {}",
                                             *page_size, *facts.target.page_size)});
  }
  facts.target.page_size = page_size;
  return true;
}

}  // namespace kmem
