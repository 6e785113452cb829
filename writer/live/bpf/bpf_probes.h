#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kmem/writer/decode/c_expression.h"
#include "kmem/writer/decode/event_parts.h"
#include "kmem/writer/live/bpf/bpf_record.h"
#include "kmem/writer/live/bpf/bpf_session.h"
#include "kmem/writer/live/probes/probe_translator.h"

namespace kmem {

// Where a function finds its arguments. Empty for an architecture other than x86-64 and arm64.
std::optional<BpfConfig> BpfCallConvention(const BpfTypes& types);

// Follows the calls that fire no tracepoint. It has the other backends' kprobes and their
// translator, and puts programs in place of what those kprobes fetch, to read whole arrays.
class BpfProbes {
 public:
  // Its records' sources start at `first_source`, and its schemas' ids at `first_id`. `session`
  // must outlive it.
  BpfProbes(const Tracefs& tracefs, const RecordingPlan& plan, const EnumLookup& enums,
            const BpfTypes& types, BpfSession& session, uint32_t first_source, SchemaId first_id);

  const std::vector<Schema>& schemas() const { return translator_.schemas(); }
  void Start() { baseline_ = CountMisses(true); }
  std::vector<BlindSpot> blind_spots() const;

  void Take(const BpfRecord& record, uint64_t time_ns, EventReceiver& receiver);

 private:
  struct Attachment {
    UniqueFd program;
    UniqueFd event;
    uint32_t instance = 0;
  };
  // A call at its entry.
  struct Call {
    std::vector<uint64_t> record;
    std::vector<uint64_t> elements;
  };
  using CallKey = std::pair<ProbeEvent, uint64_t>;  // With the stack pointer.

  void Attach(const Tracefs& tracefs, const Kprobe& kprobe, BpfConfig config, uint32_t cpu);
  std::vector<int64_t> CountMisses(bool at_most) const;
  void Return(const Kprobe& kprobe, const CallKey& key, const BpfFull& full,
              std::vector<uint64_t> elements, EventReceiver& receiver);
  void Translate(const Kprobe& kprobe, Kprobe::Part part, const Call& call,
                 EventReceiver& receiver);

  BpfSession& session_;
  KprobeSet set_;
  std::vector<Attachment> attachments_;  // For each kprobe, which they must not outlive.
  ProbeTranslator translator_;
  uint32_t first_source_;
  uint32_t page_array_argument_ = 0;
  Schema fetched_;
  std::map<CallKey, std::vector<uint64_t>> arrays_;  // Whose entry or return is next.
  std::map<CallKey, Call> calls_;
  EventParts parts_;
  uint64_t result_ = 0;
  std::vector<int64_t> baseline_;
  std::map<ProbeEvent, uint64_t> unread_;  // Calls and elements.
};

}  // namespace kmem
