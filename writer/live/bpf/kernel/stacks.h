#pragma once

#include "maps.h"

// Each walk fills the rest of its kBpfFrames with zeros, and gives the number of frames.
INLINE __u64 Walk(void* context, __u64* frames, __u64 flags) {
  __u64 count = (__u64)bpf_get_stack(context, frames, 8 * kBpfFrames, flags) / 8;
  AT_MOST(count, kBpfFrames);
  return count;
}

INLINE __u64 HashFrames(__u64 hash, const __u64* frames) {
  for (int block = 0; block < kBpfFrames && frames[block] != 0; block += 4) {
#pragma unroll
    for (int i = 0; i < 4; ++i) hash = Mix(hash, frames[block + i]);
  }
  return hash;
}

// Copies the stack from `start` to its top, and gives the number of words, or 0 for too many.
// On an interrupt's stack, or a larger one, the top is wrong, and then no step is ever learned.
INLINE __u64 CopyStack(__u64* words, __u64 start) {
  const __u64 task_stack_bytes = 16 << 10;
  __u64 count = (-start & (task_stack_bytes - 1)) / 8;
  AT_MOST(count, kBpfStackWords);
  return bpf_probe_read_kernel(words, 8 * count, (void*)start) == 0 ? count : 0;
}

// Follows the user's frame pointers on x86-64 as the kernel does, but without its page fault at the
// small number that code without frame pointers often leaves. `below` is the word under pt_regs.
INLINE __u64 HashUserStack(__u64 hash, const __u64* below) {
  enum { kBp = 5, kIp = 17, kCs = 18, kSs = 21, kCode64 = 0x33, kData = 0x2b };
  if ((__u16)below[kCs] != kCode64 || (__u16)below[kSs] != kData) return 0;
  hash = Mix(hash, below[kIp]);
  __u64 frame[2] = {below[kBp]};
#pragma nounroll
  for (int depth = 0; depth < 64; ++depth) {
    if (frame[0] < 4096 || bpf_probe_read_user(frame, sizeof frame, (void*)frame[0]) != 0) {
      return hash;
    }
    hash = Mix(hash, frame[1]);
  }
  return 0;
}

// Without a branch, each of which would multiply the verifier's work.
INLINE __u64 FindStep(struct BpfShared* state, __u64 address) {
  __u64 index = KMEM_BPF_STEP_INDEX(address);
  __u64 differs = (__u32)(state->steps[index] ^ address);
  OPAQUE(differs);
  index ^= -differs >> 63;
  OPAQUE(index);
  return state->steps[index & (kBpfSteps - 1)];
}

// The verifier knows nothing of what comes out of a map, so all ways through a loop meet again.
INLINE __u64 Forget(__u64* words, __u64 value) {
  *(volatile __u64*)words = value;
  return *(volatile __u64*)words;
}

// The ORC unwinder of x86-64 searches a table for each frame, which costs several times as much as
// all else. Once the recorder has seen where the return addresses of a stack lay (frame_steps.h),
// this reads just those words, and gives a hash of both stacks. It gives 0 if it meets one that it
// does not know. The frames that are stored always come from the kernel's unwinder.
INLINE __u64 Fingerprint(struct BpfShared* state, __u64* words, __u64 start, __u64 call_site) {
  enum { kMostTurns = 56 };
  const __u64 count = CopyStack(words, start);
  __u64 address = kBpfFirstStep + config.source;
  __u64 hash = 0;
  __u64 at = 0;
  __u64 entry = 0;
#pragma nounroll
  for (int turn = 0;; ++turn) {
    const __u64 slack = entry & kBpfHasSlack;
    entry = FindStep(state, address);
    __u64 next = at + 1;
    if ((__u32)(entry ^ address) == 0 && entry != 0) {
      hash = Mix(hash, address);
      if (count - at == entry >> kBpfEndShift) break;
      if (entry & kBpfBySite) {
        address = KMEM_BPF_STEP_BY_SITE(address, call_site);
        entry = FindStep(state, address);
        if ((__u32)(entry ^ address) != 0) return 0;
      }
      const __u64 step = entry >> kBpfStepShift & kBpfStepMask;
      next = entry & kBpfFromTop ? count - step : at + step;
    } else if (slack) {
      entry = 0;
    } else {
      return 0;
    }
    __u64 wrong = (next - at - 1) | (count - 1 - next);  // Negative unless above, and within.
    OPAQUE(wrong);
    if ((__s64)wrong < 0 || turn == kMostTurns) return 0;
    at = Forget(words, next);
    address = words[at & (kBpfStackWords - 1)];
  }
  OPAQUE(at);
  return count != 0 ? HashUserStack(hash, words + (at & (kBpfStackWords - 1))) : 0;
}
