#include "kmem/writer/live/bpf/bpf_reader.h"

#include <algorithm>

namespace kmem {

BpfReader::BpfReader(BpfSession& session, const std::vector<uint32_t>& cpus,
                     const std::vector<BpfTracepoint>& tracepoints, BpfProbes* probes,
                     const KernelSymbols& symbols)
    : tracepoints_(tracepoints),
      probes_(probes),
      steps_({reinterpret_cast<uint64_t*>(session.shared().steps), kBpfSteps}) {
  for (size_t i = 0; i < cpus.size(); ++i) {
    streams_.push_back({cpus[i], std::vector<Shape*>(session.slots()),
                        BpfLane(session.rings()[i], session.cpus()[cpus[i]].gathered)});
  }
  for (size_t i = 0; i + 1 < symbols.size(); ++i) {
    const KernelSymbol symbol = symbols[i];
    if (symbol.name.starts_with("bpf_trace_run") || symbol.name.starts_with("__bpf_trace_") ||
        symbol.name.starts_with("__traceiter_")) {
      size_t next = i + 1;
      while (next + 1 < symbols.size() && symbols[next].address == symbol.address) ++next;
      tracing_code_.emplace_back(symbol.address, symbols[next].address);
    }
  }
}

// A stack starts in our program, and perf's in the function that has the tracepoint.
std::span<const uint64_t> BpfReader::WithoutTracing(std::span<const uint64_t> frames) const {
  const auto is_tracing = [&](uint64_t address) {
    const auto after = std::upper_bound(tracing_code_.begin(), tracing_code_.end(),
                                        std::pair(address, uint64_t{0}));
    return after != tracing_code_.begin() && address <= std::prev(after)->second;
  };
  constexpr size_t kMostBefore = 5;  // The program, and on some architectures its helpers.
  const auto near = frames.first(std::min(frames.size(), kMostBefore));
  const auto first = std::find_if(near.begin(), near.end(), is_tracing);
  if (first == near.end()) return frames;
  frames = frames.subspan(static_cast<size_t>(first - near.begin()));
  return {std::find_if_not(frames.begin(), frames.end(), is_tracing), frames.end()};
}

void BpfReader::BeginRound() {
  for (size_t i = 0; i < streams_.size(); ++i) {
    BpfLane& lane = streams_[i].lane;
    lane.BeginRound();
    if (!lane.record().empty()) turns_.Push({lane.record().front(), i});
  }
}

void BpfReader::ReadUntil(uint64_t time_ns, EventReceiver& receiver) {
  while (turns_.HasRecordBy(time_ns)) {
    Stream& stream = streams_[turns_.top().sequence];
    // A program that was interrupted after it had read the clock comes late. Its allocation or free
    // was still under way then, so the later time is as true.
    time_ns_ = std::max(time_ns_, turns_.top().time_ns);
    Deliver(stream, receiver);
    stream.lane.Next();
    if (stream.lane.record().empty()) {
      turns_.Pop();
    } else {
      turns_.top().time_ns = stream.lane.record().front();
      turns_.Advanced();
    }
  }
  if (time_ns != UINT64_MAX) time_ns_ = std::max(time_ns_, time_ns);
}

void BpfReader::EndRound() {
  while (turns_.size() != 0) turns_.Pop();
  for (Stream& stream : streams_) stream.lane.EndRound();
}

inline void BpfReader::DeliverLike(Shape& shape, const BpfBrief& brief, uint32_t cpu,
                                   EventReceiver& receiver) {
  if (!receiver.OnEventLike(shape.tracepoint->schema(), shape.likeness, time_ns_, cpu,
                            TaskOfBpfRecord(brief), shape.tracepoint->Address(brief.address))) {
    shape.likeness = DeliverAnew(BpfRecord(shape.record), brief, cpu, receiver);
  }
}

inline void BpfReader::Deliver(Stream& stream, EventReceiver& receiver) {
  if (stream.lane.record().size_bytes() != sizeof(BpfBrief)) {
    DeliverFull(stream, receiver);
    return;
  }
  const auto& brief = *reinterpret_cast<const BpfBrief*>(stream.lane.record().data());
  DeliverLike(*stream.slots[brief.who & kBpfNoSlot], brief, stream.cpu, receiver);
}

void BpfReader::DeliverFull(Stream& stream, EventReceiver& receiver) {
  const BpfRecord record(stream.lane.record());
  const BpfFull& full = record.full();
  if (full.kind == kBpfTracepoint || full.kind == kBpfEntry) missing_stacks_ += full.lacks_stack;
  if (full.kind != kBpfTracepoint) return probes_->Take(record, time_ns_, receiver);
  if (full.words != 0) {
    const bool has_site = tracepoints_[full.source].config().address_argument != 0;
    steps_.Learn(kBpfFirstStep + full.source, has_site ? full.arguments[0] : 0,
                 WithoutTracing(record.kernel_frames()), record.words());
  }
  const uint64_t slot = full.brief.who & kBpfNoSlot;
  if (slot == kBpfNoSlot) {
    DeliverAnew(record, full.brief, full.cpu, receiver);
    return;
  }
  Define(stream.slots[slot], record);
  DeliverLike(*stream.slots[slot], full.brief, full.cpu, receiver);
}

void BpfReader::Define(Shape*& slot, const BpfRecord& record) {
  Shape& shape = shapes_[record.full().shape];
  const std::span<const uint64_t> kept = record.without_words();
  // One fingerprint has other frames only if a frame's size varied before that was known.
  constexpr size_t kFramesAt = sizeof(BpfFull) / 8;
  if (shape.users++ == 0 || !std::equal(kept.begin() + kFramesAt, kept.end(),
                                        shape.record.begin() + kFramesAt, shape.record.end())) {
    shape.tracepoint = &tracepoints_[record.full().source];
    shape.record.assign(kept.begin(), kept.end());
    shape.likeness = {};
  }
  Shape* old = std::exchange(slot, &shape);
  if (old != nullptr && --old->users == 0)
    shapes_.erase(uint64_t{BpfRecord(old->record).full().shape});
}

Collector::Likeness BpfReader::DeliverAnew(const BpfRecord& record, const BpfBrief& brief,
                                           uint32_t cpu, EventReceiver& receiver) {
  const BpfTracepoint& tracepoint = tracepoints_[record.full().source];
  tracepoint.Decode(record.full(), tracepoint.Address(brief.address), parts_);
  parts_.time_ns = time_ns_;
  parts_.cpu = cpu;
  parts_.task = TaskOfBpfRecord(brief);
  AssignBpfFrames(parts_.kernel_stack, WithoutTracing(record.kernel_frames()));
  AssignBpfFrames(parts_.user_stack, record.user_frames());
  return receiver.OnEvent(tracepoint.schema(), parts_.View());
}

}  // namespace kmem
