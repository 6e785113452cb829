#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace kmem {

// Learns where on the kernel's stack each return address has the next one, by finding the frames
// that the kernel's unwinder gave in a copy of that stack. With that, the programs know a stack
// again without unwinding it: see kernel/stacks.h.
class FrameSteps {
 public:
  explicit FrameSteps(std::span<uint64_t> table) : table_(table) {}  // BpfShared::steps

  // `start` stands for the tracepoint, and `stack` reaches from its arguments to the top.
  // `call_site` is the event's, or 0.
  void Learn(uint64_t start, uint64_t call_site, std::span<const uint64_t> frames,
             std::span<const uint64_t> stack);

 private:
  // All in words, and 0 if not known.
  struct Step {
    uint32_t fewest = 0;
    uint32_t most = 0;
    bool by_site = false;
    // Where the next lay below the top, as long as that was always the same, and the last frame.
    // A system call's first frame is like that, and has a random size.
    uint32_t next_below_top = 0;
    uint32_t end = 0;
  };

  bool Locate(std::span<const uint64_t> stack);
  void Publish(uint64_t address, const Step& step);

  std::span<uint64_t> table_;
  std::unordered_map<uint64_t, Step> steps_;
  std::vector<uint64_t> chain_;  // The start, and the frames that are looked for.
  std::vector<uint32_t> earliest_;
  std::vector<uint32_t> latest_;
};

}  // namespace kmem
