#pragma once

#include "maps.h"

// Since Linux 6.1 the kernel skips a program that has begun on this CPU and not ended, so it would
// miss all the frees of an interrupt that came meanwhile. Each tracepoint therefore has several
// copies of its program, which run one after another. The first that is not skipped takes the event
// and leaves a mark on its CPU, so that the later ones pass. The recorder holds the stand-ins' runs
// against the kernel's count of skips, and stores any difference as a loss.
//
// An interrupt or another task may come between two copies, so a mark that is in the way is parked.
// From its lowest bit, a mark has the number of the next copy, the event's place on the stack, and
// a hash of the event.

enum { kCopyMask = 7, kPageShift = 12 };

// `arguments` lies on the stack, in the same place for each copy.
INLINE __u64 MarkOfEvent(struct BpfShared* state, __u64* arguments) {
  // The verifier lets us compute with the difference of two pointers, and not with one.
  __u64 place = (char*)arguments - (char*)state;
  OPAQUE(place);
  __u64 event = arguments[0] + config.source;
  if (config.argument_count > 1) event += arguments[1] * 0x9e3779b1;
  return event * 0x9e3779b97f4a7c15 >> 32 << 32 | ((__u32)place & ~kCopyMask);
}

INLINE __u64* ParkingPlace(struct BpfShared* state, __u64 mark) {
  return &state->parked[((__u32)mark >> kPageShift) * 0x9e3779b1U >> 20 & (kBpfParked - 1)];
}

INLINE void ParkMark(struct BpfShared* state, __u64 mark) {
  if (mark != 0) *ParkingPlace(state, mark) = mark;
}

// If its last copy was skipped, an event leaves its mark behind, and a later one just like it could
// take that for its own. It is over when the same stack is no deeper than it was then.
INLINE int IsOver(__u64 found, __u64 mark) {
  return (__u32)(found ^ mark) >> kPageShift == 0 && (__u32)found <= ((__u32)mark | kCopyMask);
}

// One of this copy or a later one was left by an earlier event, whose last copy was skipped.
INLINE int IsFromEarlierCopy(__u64 found, __u64 mark) { return found - mark - 1 < config.copy; }

INLINE void PutMark(struct BpfCpu* cpu, __u64 mark) {
  *(volatile __u64*)&cpu->mark = config.copy + 1 < config.copies ? mark + config.copy + 1 : 0;
}

// After this copy has taken the event.
INLINE void LeaveMark(struct BpfShared* state, struct BpfCpu* cpu, __u64 mark) {
  if (config.copies == 1) return;
  __u64* parked = ParkingPlace(state, mark);
  if (IsOver(*parked, mark)) *parked = 0;
  const __u64 found = *(volatile __u64*)&cpu->mark;
  if (!IsOver(found, mark)) ParkMark(state, found);
  PutMark(cpu, mark);
}

INLINE int TakesEvent(struct BpfShared* state, struct BpfCpu* cpu, __u64 mark) {
  if (config.copy == 0) return 1;
  if (IsFromEarlierCopy(*(volatile __u64*)&cpu->mark, mark)) {
    PutMark(cpu, mark);
    return 0;
  }
  __u64* parked = ParkingPlace(state, mark);
  if (IsFromEarlierCopy(*parked, mark)) {
    *parked = 0;
    PutMark(cpu, mark);  // What came between is over.
    return 0;
  }
  __sync_fetch_and_add(&state->runs[config.instance], 1);
  return 1;
}
