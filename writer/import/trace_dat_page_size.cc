#include "kmem/writer/import/trace_dat_page_size.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "kmem/format/text.h"
#include "kmem/writer/import/inferred_facts.h"

namespace kmem {
namespace {

constexpr uint64_t kSmallestPageBytes = 4096;

// On arm64 the page tracepoints print "page=" by a formula that holds PAGE_SHIFT.
std::optional<uint64_t> PageSizeInFormats(const TracingData& tracing) {
  constexpr std::string_view kBefore = "(memstart_addr >> ";
  for (const TracingData::Format& format : tracing.formats) {
    const size_t at = format.text.find(kBefore);
    if (at == std::string::npos) continue;
    const auto shift = ParseDecimal(std::string_view(format.text).substr(at + kBefore.size(), 2));
    if (shift && *shift >= 12 && *shift <= 16) return uint64_t{1} << *shift;
  }
  return std::nullopt;
}

// The sizes that Linux offers there, as a mask.
uint64_t PageSizesOfArch(std::string_view arch) {
  if (arch.starts_with("riscv") || arch.starts_with("parisc")) return 0x1000;
  if (arch.starts_with("sparc64") || arch.starts_with("alpha")) return 0x2000;
  if (arch.starts_with("ppc64")) return 0x11000;
  if (arch.starts_with("aarch64") || arch.starts_with("loongarch")) return 0x15000;
  return UINT64_MAX;
}

}  // namespace

bool MayHaveLargeSubBuffers(const Target& target) {
  const auto version = MajorAndMinorOf(target.release.value_or(""));
  return version && *version >= std::pair<uint64_t, uint64_t>(6, 8);
}

void InferTraceDatPageSize(const ImportJob& job, const TraceDatHeader& header) {
  Target& target = job.facts.target;
  uint64_t most = header.tracing.page_size.value_or(kSmallestPageBytes);
  for (const TraceDatHeader::Buffer& buffer : header.buffers) {
    if (std::has_single_bit(buffer.page_bytes) && buffer.page_bytes >= kSmallestPageBytes) {
      most = std::min<uint64_t>(most, buffer.page_bytes);
    }
  }
  // These two also hold for a vendor's older release that was given large sub-buffers.
  InferFromArch(target);
  if (!target.page_size) target.page_size = PageSizeInFormats(header.tracing);
  if (target.page_size) return;

  const uint64_t possible =
      PageSizesOfArch(target.arch.value_or("")) & (2 * most - kSmallestPageBytes);
  if (most <= kSmallestPageBytes || !MayHaveLargeSubBuffers(target)) {
    target.page_size = most;
  } else if (std::has_single_bit(possible)) {
    target.page_size = possible;
  } else if ((possible & most) != 0) {
    target.page_size = most;
    target.assumed.emplace_back("page_size");
    job.Note("assumed_page_size",
             fmt::format("a page is assumed to be as large as the trace's sub-buffers, {}; if they "
                         "were enlarged, as by --subbuf-size, give --page-size",
                         FormatSize(most)));
  }
}

}  // namespace kmem
