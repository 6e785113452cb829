// The recorder loads one of these at a time, with the constants of one event. They are on raw
// tracepoints and on kprobes of its own, where they and other tracers cannot hide events from each
// other, and which CPU hotplug does not touch.
#include "maps.h"
#include "relay.h"
#include "send.h"
#include "stacks.h"

// The kernel keeps bpf_get_stack and bpf_probe_read_kernel for programs that say so.
char kmem_license[] SEC("license") = "GPL";

struct Run {
  struct BpfShared* state;
  struct BpfCpu* cpu;
  struct Scratch* scratch;
  __u64 depth;
  __u64 who;
};

INLINE int InScope(struct BpfShared* state, __u64 pid) {
  return config.whole_system || (state->scope[pid / 64 % (kBpfPids / 64)] >> pid % 64 & 1);
}

// False if the event is not wanted. Otherwise End must follow.
INLINE int Begin(struct Run* run) {
  if (!run->state->records_events || run->cpu->ring == kBpfNone) return 0;
  const __u64 ids = bpf_get_current_pid_tgid();
  if (InScope(run->state, ids >> 32)) {
    run->who = ids >> 32 << kBpfPidShift | (__u64)(__u32)ids << kBpfTidShift;
  } else if (config.keeps_others) {
    run->who = kBpfOtherTask;
  } else {
    return 0;
  }
  // Older kernels do let a program interrupt itself.
  volatile __u8* depth = &run->cpu->depths[config.instance];
  run->depth = *depth;
  run->scratch = At(&scratches, run->depth);
  if (!run->scratch) {
    Lose(run->cpu);
    return 0;
  }
  *depth = run->depth + 1;
  asm volatile("" ::: "memory");
  return 1;
}

INLINE void End(struct Run* run) {
  asm volatile("" ::: "memory");
  run->cpu->depths[config.instance] = run->depth;
}

INLINE int SendFull(struct Run* run, enum BpfKind kind, __u64 user, __u64 kernel, __u64 words) {
  struct BpfFull* full = &run->scratch->full;
  full->cpu = bpf_get_smp_processor_id();
  full->source = config.source;
  full->kind = kind;
  full->user_frames = user;
  full->kernel_frames = kernel;
  full->words = words;
  return Send(run->cpu, &full->brief, sizeof *full + 8 * (user + kernel + words));
}

INLINE void ReadCacheName(struct BpfFull* full, __u64 cache) {
  const __u64 name = config.name_offset == kBpfNone ? cache : Peek(cache + config.name_offset);
  __builtin_memset(full->name, 0, sizeof full->name);
  bpf_probe_read_kernel_str(full->name, sizeof full->name, (void*)name);
}

// The cache may be gone by the time that the recorder looks.
INLINE void ReadCache(struct BpfFull* full) {
  if (config.cache_argument == kBpfNone) return;
  const __u64 cache = full->arguments[config.cache_argument];
  full->name[0] = full->cache_flags = 0;
  if (cache == 0) return;
  ReadCacheName(full, cache);
  if (config.size_offset == kBpfNone) return;
  bpf_probe_read_kernel(&full->object_size, 4, (void*)(cache + config.object_size_offset));
  bpf_probe_read_kernel(&full->size, 4, (void*)(cache + config.size_offset));
  bpf_probe_read_kernel(&full->cache_flags, 4, (void*)(cache + config.flags_offset));
}

// Tells a cache from an earlier one at its address. A hardened one has a random word of its own.
INLINE __u64 HashCache(struct BpfFull* full, __u64 hash) {
  if (config.cache_argument == kBpfNone) return hash;
  const __u64 cache = full->arguments[config.cache_argument];
  if (cache == 0) return hash;
  if (config.random_offset != kBpfNone) return Mix(hash, Peek(cache + config.random_offset));
  if (config.size_offset != kBpfNone) {
    bpf_probe_read_kernel(&full->object_size, 4, (void*)(cache + config.object_size_offset));
    hash = Mix(hash, full->object_size);
  }
  ReadCacheName(full, cache);
#pragma unroll
  for (int i = 0; i < kBpfNameBytes / 8; ++i) {
    if (full->name[i] == 0) break;
    hash = Mix(hash, full->name[i]);
  }
  return hash;
}

INLINE __u64 ReadArguments(struct BpfFull* full, __u64* arguments) {
  __u64 hash = config.source + 1;
#pragma unroll
  for (int i = 0; i < kBpfArguments; ++i) {
    if (i >= config.argument_count) break;
    const __u64 value = *(volatile __u64*)&arguments[i];
    full->arguments[i] = value;
    if (i == config.address_argument) {
      full->brief.address = value;
    } else {
      hash = Mix(hash, value);
    }
  }
  return hash;
}

INLINE __u64 AddressOf(struct BpfFull* full, void* pointer) {
  *(void* volatile*)&full->shape = pointer;
  return *(volatile __u64*)&full->shape;
}

INLINE void RecordTracepoint(struct Run* run, __u64* arguments, int with_stacks) {
  struct BpfFull* full = &run->scratch->full;
  __u64* words = run->scratch->words;
  // Only one run at a time may use the slots, or their order in the ring would be in doubt.
  __u64* slots = 0;
  if (config.slots != 0 && run->depth == 0 && run->cpu->owns_ring) {
    slots = At(&shapes, run->cpu->ring);
  }
  __u64 shape = HashCache(full, ReadArguments(full, arguments)) + (run->who & kBpfOtherTask);

  const int stack = with_stacks && !(run->who & kBpfOtherTask);
  __u64 user = 0;
  __u64 kernel = 0;
  __u64 fingerprint = 0;
  int teaches = 0;
  if (stack && slots && config.fingerprints) {
    const __u64 call_site = config.address_argument != 0 ? full->arguments[0] : 0;
    fingerprint = Fingerprint(run->state, words, AddressOf(full, arguments), call_site);
    OPAQUE(fingerprint);
    // The copy that came with this stack's first event may have left its steps in doubt.
    teaches = fingerprint == 0 && ++run->cpu->slow_walks % 64 == 0;
  }
  if (stack && fingerprint == 0) {
    user = Walk(arguments, words, BPF_F_USER_STACK);
    if (slots) shape = HashFrames(shape, words);
    kernel = Walk(arguments, words + user, 0);
    if (slots) shape = HashFrames(shape, words + user);
  }
  shape = Mix(shape, fingerprint) | 1;

  __u64 slot = shape >> 40 & (config.slots - 1);
  full->brief.who = run->who | (slots ? config.first_slot + slot : kBpfNoSlot);
  if (slots && slots[slot] == shape && !teaches) {
    SendBrief(run->cpu, &full->brief);
    return;
  }

  if (fingerprint != 0) {
    user = Walk(arguments, words, BPF_F_USER_STACK);
    kernel = Walk(arguments, words + user, 0);
  }
  __u64 copied = 0;
  if (config.fingerprints && stack && slots) {
    copied = CopyStack(words + user + kernel, AddressOf(full, arguments));
  }
  ReadCache(full);
  full->shape = shape;
  full->lacks_stack = stack && kernel == 0;
  if (full->lacks_stack) full->brief.who |= kBpfNoSlot;
  if (SendFull(run, kBpfTracepoint, user, kernel, copied) && slots && !full->lacks_stack) {
    slots[slot] = shape;
  }
}

INLINE int Find(struct Run* run) {
  run->state = At(&shared, 0);
  if (!run->state) return 0;
  run->cpu = At(&cpus, bpf_get_smp_processor_id());
  return run->cpu != 0;
}

// The same as Sampling::KeepsBlock. Bits below a block's own size are waived.
INLINE int IsInSample(__u64* arguments) {
  if (config.sample_mask == 0) return 1;
  // The verifier takes no computed index.
  __u64 first = *(volatile __u64*)&arguments[0];
  __u64 second = config.argument_count > 1 ? *(volatile __u64*)&arguments[1] : 0;
  OPAQUE(first);
  OPAQUE(second);
  const __u64 address = config.address_argument == 0 ? first : second;
  if (address <= 16) return address == 0 && config.keeps_failures;
  __u64 frame = address >> 12;
  __u64 waived = ((address & -address) - 1) >> 12;
  if (config.page_bytes != 0) {
    // The verifier keeps one side, and a division takes as long as all the rest.
    const __u64 offset = address - config.first_page;
    frame = config.page_bytes == 64 ? offset >> 6 : offset / config.page_bytes;
    waived = (1ULL << (second & 31)) - 1;
  }
  return ((frame ^ frame >> 3 ^ frame >> 7 ^ config.sample_seed) & config.sample_mask & ~waived) ==
         0;
}

INLINE int TakeTracepoint(__u64* arguments, int with_stacks) {
  // Stand-ins must count even the events that a sample drops, since the kernel counts their skips.
  if (config.copies == 1 && !IsInSample(arguments)) return 0;
  struct Run run;
  if (!Find(&run)) return 0;
  const __u64 mark = MarkOfEvent(run.state, arguments);
  if (!TakesEvent(run.state, run.cpu, mark)) return 0;
  if ((config.copies == 1 || IsInSample(arguments)) && Begin(&run)) {
    RecordTracepoint(&run, arguments, with_stacks);
    End(&run);
  }
  LeaveMark(run.state, run.cpu, mark);
  return 0;
}

// Two programs, because new verifiers also take time over the code that `config` rules out.
SEC("raw_tp")
int kmem_event(__u64* arguments) { return TakeTracepoint(arguments, 0); }

SEC("raw_tp")
int kmem_stacked(__u64* arguments) { return TakeTracepoint(arguments, 1); }

// sched_process_fork(parent, child). A process stays in scope until a stranger gets its number.
SEC("raw_tp")
int kmem_fork(__u64* arguments) {
  struct Run run;
  if (!Find(&run)) return 0;
  const __u64 mark = MarkOfEvent(run.state, arguments);
  if (!TakesEvent(run.state, run.cpu, mark)) return 0;
  __u32 child = 0;
  bpf_probe_read_kernel(&child, sizeof child, (void*)(arguments[1] + config.tgid_offset));
  if (run.state->follows_forks) {
    const __s64 change =
        InScope(run.state, bpf_get_current_pid_tgid() >> 32) - InScope(run.state, child);
    // Older kernels have no atomic operation but this.
    __sync_fetch_and_add(&run.state->scope[child / 64 % (kBpfPids / 64)],
                         (__u64)change << child % 64);
  }
  LeaveMark(run.state, run.cpu, mark);
  return 0;
}

// sched_switch. A task that is preempted between two copies may go on on another CPU.
SEC("raw_tp")
int kmem_switch(void* context) {
  struct Run run;
  if (!Find(&run)) return 0;
  ParkMark(run.state, run.cpu->mark);
  run.cpu->mark = 0;
  return 0;
}

// What the return of a call needs of its entry.
struct Call {
  __u64 who;
  __u64 array;
  __u64 count;
};

INLINE __u64 Register(void* registers, __u32 index) { return Peek((__u64)registers + 8 * index); }

// The recorder knows the count, and so what is missing if this stops early.
INLINE void SendArray(struct Run* run, const struct Call* call) {
  if (config.array_argument == kBpfNone || call->array == 0) return;
#pragma nounroll
  for (__u64 first = 0; first < kBpfMostElements; first += kBpfElements) {
    __u64 count = call->count - first;
    OPAQUE(count);
    if ((__s64)count <= 0) return;
    if (count > kBpfElements) count = kBpfElements;
    AT_MOST(count, kBpfElements);
    const void* elements = (void*)(call->array + 8 * first);
    if (bpf_probe_read_kernel(run->scratch->words, 8 * count, elements) != 0) return;
    run->scratch->full.arguments[0] = first;
    if (!SendFull(run, kBpfArrayPiece, 0, 0, count)) return;
  }
}

INLINE void RecordEntry(struct Run* run, void* registers) {
  struct BpfFull* full = &run->scratch->full;
  const __u64 top = Register(registers, config.stack_register);
#pragma unroll
  for (int i = 0; i < kBpfRegisterArguments; ++i) {
    full->arguments[i] = Register(registers, config.argument_registers[i]);
  }
  full->arguments[kBpfNinthArgument] = Peek(top + config.ninth_argument_offset);
  full->arguments[kBpfReturnAddress] =
      config.link_register == kBpfNone ? Peek(top) : Register(registers, config.link_register);
  full->brief.address = top;
  full->brief.who = run->who | kBpfNoSlot;

  struct Call call = {run->who};
  if (config.array_argument != kBpfNone) {
    call.array = full->arguments[config.array_argument];
    call.count = (__u32)full->arguments[config.count_argument];  // It may be an int.
  }
  if (config.awaits_return) bpf_map_update_elem(&calls, &top, &call, BPF_ANY);
  if (config.array_at_entry) {
    const __u64 first_argument = full->arguments[0];
    SendArray(run, &call);
    full->arguments[0] = first_argument;
  }
  if (config.reads_area) {
    bpf_probe_read_kernel(full->area, sizeof full->area, (void*)full->arguments[0]);
  }
  ReadCache(full);
  __u64 user = 0;
  __u64 kernel = 0;
  const int stack = config.stack && !(run->who & kBpfOtherTask);
  if (stack) {
    user = Walk(registers, run->scratch->words, BPF_F_USER_STACK);
    kernel = Walk(registers, run->scratch->words + user, 0);
  }
  full->lacks_stack = stack && kernel == 0;
  SendFull(run, kBpfEntry, user, kernel, 0);
}

INLINE void RecordReturn(struct Run* run, void* registers) {
  struct BpfFull* full = &run->scratch->full;
  // Whether the return address counts as popped differs between kernels.
  __u64 top = Register(registers, config.stack_register) - 8;
  struct Call* found = bpf_map_lookup_elem(&calls, &top);
  if (!found || found->who != run->who) {
    top += 8;
    found = bpf_map_lookup_elem(&calls, &top);
  }
  full->brief.address = 0;
  full->brief.who = run->who | kBpfNoSlot;
  if (found && found->who == run->who) {
    const struct Call call = *found;
    bpf_map_delete_elem(&calls, &top);
    full->brief.address = top;
    SendArray(run, &call);
  }
  full->arguments[kBpfResult] = Register(registers, config.result_register);
  SendFull(run, kBpfReturn, 0, 0, 0);
}

// The recorder holds the count of runs against the kprobe's hits.
INLINE int BeginProbe(struct Run* run) {
  if (!Find(run)) return 0;
  __sync_fetch_and_add(&run->state->runs[config.instance], 1);
  return Begin(run);
}

SEC("kprobe")
int kmem_entry(void* registers) {
  struct Run run;
  if (!BeginProbe(&run)) return 0;
  RecordEntry(&run, registers);
  End(&run);
  return 0;
}

SEC("kprobe")
int kmem_return(void* registers) {
  struct Run run;
  if (!BeginProbe(&run)) return 0;
  RecordReturn(&run, registers);
  End(&run);
  return 0;
}
