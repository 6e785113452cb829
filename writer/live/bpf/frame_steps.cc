#include "kmem/writer/live/bpf/frame_steps.h"

#include <algorithm>

#include "kmem/writer/live/bpf/layout.h"

namespace kmem {

// Earlier calls leave return addresses behind. The true place of a frame lies between the lowest
// and the highest that keep the frames in order, so it is certain where those are the same.
bool FrameSteps::Locate(std::span<const uint64_t> stack) {
  earliest_.assign(1, 0);
  for (uint32_t at = 1; at < stack.size() && earliest_.size() < chain_.size(); ++at) {
    if (stack[at] == chain_[earliest_.size()]) earliest_.push_back(at);
  }
  if (earliest_.size() < chain_.size()) return false;
  latest_.assign(chain_.size(), 0);
  for (size_t at = stack.size() - 1, left = chain_.size() - 1; left != 0; --at) {
    if (stack[at] == chain_[left]) latest_[left--] = static_cast<uint32_t>(at);
  }
  return true;
}

void FrameSteps::Learn(uint64_t start, uint64_t call_site, std::span<const uint64_t> frames,
                       std::span<const uint64_t> stack) {
  if (frames.size() < 2) return;
  chain_.assign(1, start);
  chain_.insert(chain_.end(), frames.begin(), frames.end());
  // The call site is also passed on as an argument, so the stack has many copies of it. The event
  // tells it anyway, so one step passes over it.
  const auto site = std::find(chain_.begin() + 2, chain_.end() - 1, call_site);
  if (site != chain_.end() - 1) {
    Step& before = steps_[site[-1]];
    before.by_site = true;
    Publish(site[-1], before);
    chain_.erase(site);
  }
  if (!Locate(stack)) return;

  const auto size = static_cast<uint32_t>(stack.size());
  const size_t last = chain_.size() - 1;
  if (earliest_[last] == latest_[last]) {
    Step& step = steps_[chain_[last]];
    step.end = size - earliest_[last];
    Publish(chain_[last], step);
  }
  for (size_t i = 0; i < last; ++i) {
    if (earliest_[i] != latest_[i] || earliest_[i + 1] != latest_[i + 1]) continue;
    uint64_t address = chain_[i];
    if (steps_[address].by_site) address = KMEM_BPF_STEP_BY_SITE(address, call_site);
    Step& step = steps_[address];
    const uint32_t words = earliest_[i + 1] - earliest_[i];
    const uint32_t below_top = i + 1 == last ? size - earliest_[last] : 0;
    if (step.most == 0) {
      step.fewest = words;
      step.next_below_top = below_top;
    }
    step.fewest = std::min(step.fewest, words);
    step.most = std::max(step.most, words);
    if (below_top != step.next_below_top) step.next_below_top = 0;
    Publish(address, step);
  }
}

void FrameSteps::Publish(uint64_t address, const Step& step) {
  const auto key = static_cast<uint32_t>(address);
  uint64_t entry = key | uint64_t{step.end} << kBpfEndShift;
  if (step.by_site) {
    entry |= kBpfBySite;
  } else if (step.most > step.fewest + 1) {
    entry |= uint64_t{step.next_below_top} << kBpfStepShift | kBpfFromTop;
  } else {
    entry |= uint64_t{step.fewest} << kBpfStepShift | (step.most != step.fewest ? kBpfHasSlack : 0);
  }
  size_t index = KMEM_BPF_STEP_INDEX(address);
  if (table_[index] != 0 && static_cast<uint32_t>(table_[index]) != key) index ^= 1;
  if (table_[index] != entry) __atomic_store_n(&table_[index], entry, __ATOMIC_RELAXED);
}

}  // namespace kmem
