#pragma once

// clang-format off
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
// clang-format on

#include "../layout.h"

#define INLINE static __always_inline
// Keeps the compiler from using what it knows of a value, which the verifier may not know.
#define OPAQUE(value) asm volatile("" : "+r"(value))
// Makes a larger value 0. The compiler might test one copy and use another.
#define AT_MOST(value, limit) asm volatile("if %0 <= %1 goto +1\n%0 = 0" : "+r"(value) : "i"(limit))

const volatile struct BpfConfig config = {};

// Too large for a program's stack. The recorder cuts it to what the program uses.
struct Scratch {
  struct BpfFull full;
  __u64 words[2 * kBpfFrames + kBpfStackWords];
};

// The recorder makes the first four maps once for all programs, and sets the sizes of the others.
#define MAP(name, kind, key_bytes, value_bytes) \
  struct {                                      \
    __uint(type, kind);                         \
    __uint(max_entries, 1);                     \
    __uint(key_size, key_bytes);                \
    __uint(value_size, value_bytes);            \
  } name SEC(".maps")

MAP(shared, BPF_MAP_TYPE_ARRAY, 4, sizeof(struct BpfShared));
MAP(cpus, BPF_MAP_TYPE_ARRAY, 4, sizeof(struct BpfCpu));
MAP(rings, BPF_MAP_TYPE_ARRAY_OF_MAPS, 4, 4);
MAP(calls, BPF_MAP_TYPE_LRU_HASH, 8, 24);
MAP(scratches, BPF_MAP_TYPE_PERCPU_ARRAY, 4, sizeof(struct Scratch));  // By depth.
MAP(shapes, BPF_MAP_TYPE_ARRAY, 4, 8);  // For each ring, the shape in each slot.

INLINE void* At(void* map, __u32 index) { return bpf_map_lookup_elem(map, &index); }

INLINE __u64 Peek(__u64 address) {
  __u64 word;
  bpf_probe_read_kernel(&word, sizeof word, (void*)address);
  return word;
}

INLINE __u64 Mix(__u64 hash, __u64 word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}
