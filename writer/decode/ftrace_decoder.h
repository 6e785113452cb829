#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "kmem/writer/collector.h"
#include "kmem/writer/decode/event_parts.h"
#include "kmem/writer/decode/ring_page.h"
#include "kmem/writer/decode/tracepoint_format.h"

namespace kmem {

// Turns the ring-buffer pages of all CPUs into events in time order, and their missed-events
// marks into Loss records. ftrace writes a stack as an entry of its own after the event, perhaps
// with an interrupt's events between; here it joins its event.
class FtraceDecoder {
 public:
  // Sees each event in time order, with task.pid unknown unless it has a user stack. It may change
  // the parts and add history to the collector. The event is kept if it returns true.
  using Inspector = std::function<bool(const Schema&, EventParts&)>;

  struct Counts {
    uint64_t unknown_records = 0;    // Of a type with no format.
    uint64_t malformed_records = 0;  // Too short for their format.
    uint64_t damaged_pages = 0;
    uint64_t stray_stacks = 0;  // Whose event was lost or is unknown.
  };

  // What one CPU's pages held, to compare with the kernel's statistics.
  struct CpuCounts {
    uint64_t records = 0;  // Stacks too.
    std::optional<uint64_t> first_ns;
    uint64_t counted_losses = 0;
    std::optional<uint64_t> last_uncounted_loss_ns;
  };

  // `collector` must outlive the decoder. `inspect` may be empty.
  FtraceDecoder(const RingPageFormat& page_format, ByteOrder order, Collector& collector,
                Inspector inspect = {});
  ~FtraceDecoder();

  // The caller gives the schema to the sink.
  void AddFormat(TracepointFormat format);
  // The text of events/ftrace/kernel_stack/format, or of user_stack's. Throws Error for another.
  void AddStackFormat(std::string_view text);

  // Each CPU's pages come in order. Returns the time of the page's last record.
  uint64_t AddPage(uint32_t cpu, std::string_view page);
  // Gives the collector every event up to `watermark_ns`. All CPUs' pages up to a little after
  // that time should have been added, or an event may be late or lack its stack.
  void Release(uint64_t watermark_ns);
  void ReleaseAll() { Release(UINT64_MAX); }

  const Counts& counts() const;
  CpuCounts counts(uint32_t cpu) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
