#include "kmem/writer/live/kernel/page_pair_probe.h"

#include <fmt/core.h>
#include <sys/prctl.h>

#include <array>

#include "kmem/format/error.h"
#include "kmem/writer/decode/ring_page.h"
#include "kmem/writer/live/kernel/call_convention.h"
#include "kmem/writer/live/kernel/proc_scan.h"

namespace kmem {
namespace {

constexpr const char* kPageFreeEvent = "kmem:mm_page_free";
constexpr size_t kProbePages = 32;
constexpr size_t kFewestProbePairs = 8;  // Two solve a layout, and the rest confirm it.
// An interrupt that frees a page between a kprobe and its tracepoint makes a false pair.
constexpr int kKprobeAttempts = 3;

// Each frees the page in its first argument, and fires mm_page_free on the way. Newest first:
// they are from Linux 6.15, 6.14, 4.15 and 2.6.
constexpr std::array<std::string_view, 4> kPageFreeingFunctions = {
    "__free_frozen_pages", "free_frozen_pages", "free_unref_page", "free_hot_cold_page"};

// A pipe gives its pages back one at a time and at once, where munmap batches them and may leave
// them to another task.
void FreePagesThroughPipes() {
  std::vector<UniqueFd> readers;
  for (size_t i = 0; i < kProbePages; ++i) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
    readers.emplace_back(ends[0]);
    const UniqueFd writer(ends[1]);
    if (write(writer.get(), "", 1) != 1) return;
  }
}

std::string ThisThreadFilter() {
  if (!InNestedPidNamespace()) return fmt::format("common_pid == {}", gettid());
  std::array<char, 17> comm{};
  prctl(PR_GET_NAME, comm.data());
  return fmt::format("comm == \"{}\"", comm.data());
}

}  // namespace

PageArray PageArrayOfFormat(std::string_view format_text) {
  const size_t start = format_text.find("print fmt:");
  if (start == std::string_view::npos) return PageArray::kUnknown;
  const auto has = [&](std::string_view word) {
    return format_text.find(word, start) != std::string_view::npos;
  };
  if (has("section") || has("node_mem_map")) return PageArray::kSectioned;
  if (has("mem_map") || has("vmemmap") || has("(struct page *)")) return PageArray::kSingle;
  return PageArray::kUnknown;
}

PagePairProbe::PagePairProbe(const Tracefs& tracefs)
    : instance_(tracefs),
      array_(PageArrayOfFormat(tracefs.EventFormat(kPageFreeEvent))),
      word_bits_(8 * ParseHeaderPage(tracefs.Read("events/header_page")).word_bytes) {
  const Tracefs& files = instance_.files();
  files.Write("buffer_size_kb", "128");
  // An instance starts with the options of the top level, which are someone else's choice.
  for (const char* option : {"nohash-ptr", "noraw", "nohex", "nobin", "nofields", "context-info",
                             "nolatency-format", "nostacktrace", "nouserstacktrace"}) {
    files.TryWrite("trace_options", option);
  }
  EnableForThisThread(kPageFreeEvent);
}

void PagePairProbe::EnableForThisThread(const std::string& event) {
  // Without the filter there are only more pairs.
  instance_.files().TryWrite(EventPath(event, "filter"), ThisThreadFilter());
  instance_.files().Write(EventPath(event, "enable"), "1");
}

TextPagePairs PagePairProbe::Trace() {
  const Tracefs& files = instance_.files();
  files.Write("tracing_on", "1");
  FreePagesThroughPipes();
  files.Write("tracing_on", "0");
  // Unlike `trace`, trace_pipe needs no wait for other CPUs, and leaves the buffer empty.
  const UniqueFd pipe = files.Open("trace_pipe", O_RDONLY | O_NONBLOCK);
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = read(pipe.get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), static_cast<size_t>(count));
  }
  return FindPagePairs(text);
}

std::optional<PageLayout> PagePairProbe::Solve(std::vector<PagePair> pairs, std::string source) {
  if (pairs.size() < kFewestProbePairs) return std::nullopt;
  std::optional<PageLayout> layout = SolvePageLayout(pairs, word_bits_, array_, std::move(source));
  if (layout) pairs_ = std::move(pairs);
  return layout;
}

PageLayout PagePairProbe::FromTraceText() {
  if (auto layout = Solve(Trace().pairs, "trace_text")) return std::move(*layout);
  throw Error("the kernel prints no real page pointers; boot with no_hash_pointers");
}

std::optional<std::string> PagePairProbe::AddPageKprobe(std::string_view function) {
  const std::optional<std::string> page = CallConvention::OfThisKernel(word_bits_ / 8).Argument(1);
  return instance_.AddKprobe(fmt::format("{} page={}", function, page.value_or("")));
}

PageLayout PagePairProbe::FromKprobe() {
  bool placed = false;
  for (const std::string_view function : kPageFreeingFunctions) {
    const std::optional<std::string> event = AddPageKprobe(function);
    if (!event) continue;
    placed = true;
    EnableForThisThread(*event);
    for (int attempt = 0; attempt < kKprobeAttempts; ++attempt) {
      TextPagePairs found = Trace();
      if (!found.from_kprobe) break;
      if (auto layout = Solve(std::move(found.pairs), "kprobe")) return std::move(*layout);
    }
    instance_.files().Write(EventPath(*event, "enable"), "0");
  }
  if (placed) throw Error("the kprobe's pointers fit no layout");
  throw Error(
      "no kprobe can be placed; build the kernel with CONFIG_KPROBE_EVENTS=y, and boot without "
      "confidentiality lockdown");
}

}  // namespace kmem
