#include "kmem/writer/import/perf_deferred_stacks.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kmem/format/bytes.h"
#include "kmem/writer/decode/perf_record.h"

namespace kmem {

bool PerfDeferredStacks::Add(std::string_view record) {
  constexpr size_t kFramesAt = PerfRecordHeader::kBytes + 16;  // After the cookie and the depth.
  if (record.size() < kFramesAt) return false;
  const auto cookie = Load<uint64_t>(record.data() + kFramesAt - 16, order_);
  const auto depth = Load<uint64_t>(record.data() + kFramesAt - 8, order_);
  if (depth > (record.size() - kFramesAt) / 8) return false;
  std::string stack;
  for (uint64_t marker = PERF_CONTEXT_USER; stack.size() < 8; marker >>= 8) {
    stack += static_cast<char>(marker & 0xff);
  }
  if (order_ == ByteOrder::kBig) std::reverse(stack.begin(), stack.end());
  stack += record.substr(kFramesAt, 8 * static_cast<size_t>(depth));
  by_cookie_[cookie] = &*stacks_.insert(std::move(stack)).first;
  return true;
}

std::string_view PerfDeferredStacks::Complete(std::string_view callchain) {
  constexpr auto kUserDeferred = static_cast<uint64_t>(-640);
  if (callchain.size() < 16) return callchain;
  const std::string_view kernel_part = callchain.substr(0, callchain.size() - 16);
  const char* marker = callchain.data() + kernel_part.size();
  if (Load<uint64_t>(marker, order_) != kUserDeferred) return callchain;
  const auto found = by_cookie_.find(Load<uint64_t>(marker + 8, order_));
  if (found == by_cookie_.end()) {
    ++missing_;
    return kernel_part;
  }
  return completed_.assign(kernel_part).append(*found->second);
}

}  // namespace kmem
