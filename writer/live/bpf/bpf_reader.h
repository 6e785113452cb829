#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "kmem/format/kernel_symbols.h"
#include "kmem/writer/decode/run_heap.h"
#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/bpf/bpf_lane.h"
#include "kmem/writer/live/bpf/bpf_probes.h"
#include "kmem/writer/live/bpf/bpf_record.h"
#include "kmem/writer/live/bpf/bpf_session.h"
#include "kmem/writer/live/bpf/bpf_tracepoint.h"
#include "kmem/writer/live/bpf/frame_steps.h"

namespace kmem {

// Turns the rings' records into events, in time order.
class BpfReader {
 public:
  // `cpus` are those of the rings, and a record's source indexes `tracepoints`. The session must
  // have all its programs. All but `symbols` must outlive this, and `probes` may be null.
  BpfReader(BpfSession& session, const std::vector<uint32_t>& cpus,
            const std::vector<BpfTracepoint>& tracepoints, BpfProbes* probes,
            const KernelSymbols& symbols);

  // A round takes what the rings held when it began, in any number of steps.
  void BeginRound();
  void ReadUntil(uint64_t time_ns, EventReceiver& receiver);
  void EndRound();

  uint64_t missing_stacks() const { return missing_stacks_; }

 private:
  // What brief records leave out. The rings share it, so each batch decodes it once.
  struct Shape {
    Collector::Likeness likeness;
    const BpfTracepoint* tracepoint = nullptr;
    std::vector<uint64_t> record;
    uint32_t users = 0;
  };
  struct Stream {
    uint32_t cpu;
    std::vector<Shape*> slots;
    BpfLane lane;
  };
  struct Turn {
    uint64_t time_ns;
    size_t sequence;  // Index of streams_.
  };

  void Deliver(Stream& stream, EventReceiver& receiver);
  void DeliverFull(Stream& stream, EventReceiver& receiver);
  void DeliverLike(Shape& shape, const BpfBrief& brief, uint32_t cpu, EventReceiver& receiver);
  Collector::Likeness DeliverAnew(const BpfRecord& record, const BpfBrief& brief, uint32_t cpu,
                                  EventReceiver& receiver);
  void Define(Shape*& slot, const BpfRecord& record);
  std::span<const uint64_t> WithoutTracing(std::span<const uint64_t> frames) const;

  const std::vector<BpfTracepoint>& tracepoints_;
  BpfProbes* probes_;
  std::vector<std::pair<uint64_t, uint64_t>> tracing_code_;  // Sorted starts and ends.
  FrameSteps steps_;
  std::vector<Stream> streams_;
  RunHeap<Turn> turns_;
  std::unordered_map<uint64_t, Shape> shapes_;
  EventParts parts_;
  uint64_t time_ns_ = 0;
  uint64_t missing_stacks_ = 0;
};

}  // namespace kmem
