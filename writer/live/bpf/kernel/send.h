#pragma once

#include "maps.h"

// How records reach the ring. Its lock costs more than all else that a brief record needs, so
// those gather on their CPU and go in together, and always before any other record of that CPU.
// An interrupt that finds them in use sends a copy; the recorder takes each of them once.

INLINE void Lose(struct BpfCpu* cpu) {
  cpu->lost_ns = bpf_ktime_get_ns();
  __sync_fetch_and_add(&cpu->lost, 1);
}

INLINE int Output(struct BpfCpu* cpu, void* record, __u64 bytes) {
  void* ring = At(&rings, cpu->ring);
  __u64 flags = BPF_RB_NO_WAKEUP;
  cpu->unannounced_bytes += bytes + BPF_RINGBUF_HDR_SZ;
  if (cpu->unannounced_bytes >= config.wake_bytes) {
    cpu->unannounced_bytes = 0;
    flags = BPF_RB_FORCE_WAKEUP;
  }
  return ring && bpf_ringbuf_output(ring, record, bytes, flags) == 0;
}

// False if the ring has no room for them. They then stay.
INLINE int OutputGathered(struct BpfCpu* cpu, __u64 interrupts) {
  const __u64 head = *(volatile __u64*)&cpu->gathered.head;
  __u64 count = head & kBpfGatheredMask;
  if (count == 0 || head == cpu->copied_head) return 1;
  AT_MOST(count, kBpfGathered);
  if (!Output(cpu, &cpu->gathered, 8 + count * sizeof(struct BpfBrief))) return 0;
  if (interrupts) {
    cpu->copied_head = head;
  } else {
    *(volatile __u64*)&cpu->gathered.head = (head | kBpfGatheredMask) + 1;
  }
  return 1;
}

INLINE __u64 EnterGathered(struct BpfCpu* cpu) {
  const __u64 interrupts = *(volatile __u32*)&cpu->gathered_in_use;
  *(volatile __u32*)&cpu->gathered_in_use = 1;
  asm volatile("" ::: "memory");
  return interrupts;
}

INLINE void LeaveGathered(struct BpfCpu* cpu, __u64 interrupts) {
  asm volatile("" ::: "memory");
  *(volatile __u32*)&cpu->gathered_in_use = interrupts;
}

// `record` starts with a BpfBrief, whose time this sets.
INLINE int Send(struct BpfCpu* cpu, struct BpfBrief* record, __u64 bytes) {
  const __u64 interrupts = config.gathers ? EnterGathered(cpu) : 0;
  record->time_ns = bpf_ktime_get_ns();
  const int sent =
      (!config.gathers || OutputGathered(cpu, interrupts)) && Output(cpu, record, bytes);
  if (config.gathers) LeaveGathered(cpu, interrupts);
  if (!sent) Lose(cpu);
  return sent;
}

INLINE void SendBrief(struct BpfCpu* cpu, struct BpfBrief* brief) {
  if (!config.gathers || *(volatile __u32*)&cpu->gathered_in_use) {
    Send(cpu, brief, sizeof *brief);
    return;
  }
  EnterGathered(cpu);
  volatile __u64* head = &cpu->gathered.head;
  if ((*head & kBpfGatheredMask) == kBpfGathered) {
    cpu->copied_head = 0;
    OutputGathered(cpu, 0);
  }
  const __u64 before = *head;
  __u64 index = before & kBpfGatheredMask;
  OPAQUE(index);
  if (index < kBpfGathered) {
    AT_MOST(index, kBpfGathered - 1);
    struct BpfBrief* place = &cpu->gathered.briefs[index];
    place->time_ns = bpf_ktime_get_ns();
    place->address = brief->address;
    place->who = brief->who;
    asm volatile("" ::: "memory");
    *head = before + 1;
  } else {
    Lose(cpu);
  }
  LeaveGathered(cpu, 0);
}
