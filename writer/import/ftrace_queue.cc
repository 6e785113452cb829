#include "kmem/writer/import/ftrace_queue.h"

#include <cstring>
#include <utility>

#include "kmem/format/limits.h"

namespace kmem {

FtraceQueue::FtraceQueue(Consumer consume)
    : consume_(std::move(consume)),
      sorter_([this](const RecordSorter::Record& record) { Release(record); }, size_t{16} << 20) {}

void FtraceQueue::Add(const TraceLine& entry, uint64_t line_number) {
  constexpr size_t kMostWaiting = 4096;
  constexpr size_t kMostWaitingBytes = size_t{8} << 20;
  while (waiting_.size() == kMostWaiting || waiting_bytes_ > kMostWaitingBytes) StopWaiting();
  const TraceHeader& header = entry.header;
  latest_[{header.cpu, header.context}] = first_waiting_ + waiting_.size();
  owner_ = &waiting_.emplace_back();
  owner_->time_ns = header.time_ns;
  owner_->cpu = header.cpu;
  owner_->fixed = {.line_number = line_number,
                   .pid = header.task.pid,
                   .tid = header.task.tid,
                   .comm_bytes = static_cast<uint32_t>(header.comm.size()),
                   .system_bytes = static_cast<uint32_t>(entry.system.size()),
                   .event_bytes = static_cast<uint32_t>(entry.event.size()),
                   .kmem = entry.kmem ? 1U : 0U};
  std::string& bytes = owner_->bytes;
  bytes.reserve(header.comm.size() + entry.system.size() + entry.event.size() + entry.body.size() +
                sizeof(Fixed));
  bytes.append(header.comm).append(entry.system).append(entry.event).append(entry.body);
  waiting_bytes_ += bytes.size();
}

bool FtraceQueue::BeginStack(const TraceHeader& header, bool user) {
  owner_ = nullptr;
  const auto latest = latest_.find({header.cpu, header.context});
  if (latest == latest_.end() || latest->second < first_waiting_) return false;
  Waiting& entry = waiting_[static_cast<size_t>(latest->second - first_waiting_)];
  const Fixed& fixed = entry.fixed;
  if ((fixed.tid == header.task.tid || fixed.tid == kUnknownPid) && fixed.user_frames == 0 &&
      (user || fixed.kernel_frames == 0)) {
    owner_ = &entry;
  }
  return owner_ != nullptr;
}

void FtraceQueue::AddFrame(uint64_t address, bool user) {
  if (owner_ == nullptr || address == 0 || (!user && has_user_frames())) return;
  uint32_t& count = user ? owner_->fixed.user_frames : owner_->fixed.kernel_frames;
  if (count == limits::kStackDepth) return;
  ++count;
  owner_->bytes.append(reinterpret_cast<const char*>(&address), sizeof address);
  waiting_bytes_ += sizeof address;
}

void FtraceQueue::Flush() {
  owner_ = nullptr;
  while (!waiting_.empty()) StopWaiting();
  sorter_.ReleaseAll();
}

void FtraceQueue::StopWaiting() {
  Waiting& entry = waiting_.front();
  waiting_bytes_ -= entry.bytes.size();
  entry.bytes.append(reinterpret_cast<const char*>(&entry.fixed), sizeof entry.fixed);
  sorter_.Add(entry.time_ns, entry.cpu, entry.bytes);
  waiting_.pop_front();
  ++first_waiting_;
}

void FtraceQueue::Release(const RecordSorter::Record& record) {
  std::string_view bytes = record.bytes;
  Fixed fixed;
  bytes.remove_suffix(sizeof fixed);
  std::memcpy(&fixed, bytes.data() + bytes.size(), sizeof fixed);
  TakeTrailingFrames(bytes, fixed.user_frames, parts_.user_stack);
  TakeTrailingFrames(bytes, fixed.kernel_frames, parts_.kernel_stack);
  const auto take = [&bytes](size_t count) {
    const std::string_view text = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return text;
  };
  TraceLine entry;
  entry.header.comm = take(fixed.comm_bytes);
  entry.system = take(fixed.system_bytes);
  entry.event = take(fixed.event_bytes);
  entry.body = bytes;
  entry.kmem = fixed.kmem != 0;
  parts_.time_ns = record.time_ns;
  parts_.cpu = record.tag;
  parts_.task = {fixed.pid, fixed.tid};
  consume_(entry, fixed.line_number, parts_);
}

}  // namespace kmem
