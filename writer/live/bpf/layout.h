#pragma once

#include <linux/types.h>

// What the programs in kernel/ and the recorder share. It is read as C and as C++.

enum {
  kBpfNone = 0xffff,  // For an argument, offset or ring that is not there.
  kBpfArguments = 12,
  kBpfNameBytes = 64,
  kBpfFrames = 128,      // Of the kernel's stack, and of the user's.
  kBpfStackWords = 512,  // The deepest kernel stack that is looked at word by word.
  kBpfElements = 256,    // Of an array, in one record.
  kBpfMostElements = 64 * kBpfElements,
  kBpfInstances = 128,  // Loaded programs.
  kBpfPids = 1 << 22,   // PID_MAX_LIMIT
  kBpfParked = 1 << 12,
  kBpfSteps = 1 << 14,
};

// BpfBrief::who, from its lowest bit: slot, whether the task is out of scope, tid, pid.
enum {
  kBpfNoSlot = (1 << 19) - 1,
  kBpfOtherTask = 1 << 19,
  kBpfTidShift = 20,
  kBpfPidShift = 42,
};

// Nearly every event is only this. The rest is that of the last BpfFull in its ring and slot.
struct BpfBrief {
  __u64 time_ns;
  __u64 address;
  __u64 who;
};

enum BpfKind {
  kBpfTracepoint,
  // Of a probed function. The address is then the stack pointer at its entry, which tells calls
  // apart, and the pieces of its array come just before the entry or return that they belong to.
  kBpfEntry,
  kBpfReturn,
  kBpfArrayPiece,  // arguments[0] is the index of its first element.
};

// What a probe puts behind the six arguments that are in registers.
enum { kBpfRegisterArguments = 6, kBpfNinthArgument = 6, kBpfReturnAddress = 7, kBpfResult = 8 };

// User frames, kernel frames and then `words` more words follow it: the elements of a piece, or the
// kernel's stack from the tracepoint's arguments to the top.
struct BpfFull {
  struct BpfBrief brief;
  __u64 shape;  // A hash of all but the time, address, task and CPU.
  __u32 cpu;
  __u16 source;
  __u16 kind;
  __u16 user_frames;
  __u16 kernel_frames;
  __u16 words;
  __u16 lacks_stack;
  __u64 arguments[kBpfArguments];
  // Of the slab cache among the arguments.
  __u32 object_size;
  __u32 size;
  __u32 cache_flags;
  __u32 padding;
  union {
    __u64 name[kBpfNameBytes / 8];
    __u64 area[8];  // The start of the vm_struct that is a probe's first argument.
  };
};

// Brief records that go into the ring as one. From its lowest bit, `head` has their count, how many
// such runs came before, and a top bit that tells it from a time.
enum { kBpfGathered = 42, kBpfGatheredMask = 0xff };
static const __u64 kBpfIsGathered = 1ULL << 63;
struct BpfGathered {
  __u64 head;
  struct BpfBrief briefs[kBpfGathered];
};

// For each possible CPU, on cache lines of its own.
struct BpfCpu {
  __u64 mark;  // See kernel/relay.h.
  __u64 lost;  // Records for which the ring had no room.
  __u64 lost_ns;
  __u32 unannounced_bytes;
  __u32 slow_walks;
  __u16 ring;  // kBpfNone if the CPU is not recorded.
  __u16 owns_ring;
  __u8 depths[kBpfInstances];  // Runs of each program that have begun here and not ended.
  __u32 gathered_in_use;       // See kernel/send.h.
  __u64 copied_head;
  struct BpfGathered gathered;
  __u8 padding[88];
};

// An entry of BpfShared::steps says where, from a return address on the stack, the next one lies.
// From its lowest bit: half of that address, a number of words, the flags below, and how far below
// the stack's top this address lies when it is the last.
enum { kBpfStepShift = 32, kBpfEndShift = 48, kBpfStepMask = 0xfff };
enum { kBpfFirstStep = 0x5bd1e995 };  // With its source, it stands for a tracepoint's arguments.
static const __u64 kBpfFromTop = 1ULL << 44;   // The words count down from the top.
static const __u64 kBpfHasSlack = 1ULL << 45;  // The frame is aligned, and may have one word more.
static const __u64 kBpfBySite = 1ULL << 46;    // The step has an entry for each call site.
#define KMEM_BPF_STEP_INDEX(address) ((__u32)(address)*0x9e3779b1U >> 18)
#define KMEM_BPF_STEP_BY_SITE(address, site) ((address) + ((site) + 1) * 0x85ebca6bU)

struct BpfShared {
  __u32 records_events;
  __u32 follows_forks;
  __u64 padding[15];
  __u64 runs[kBpfInstances];  // Of a probe, and of a stand-in in place of the first program.
  __u64 parked[kBpfParked];
  __u64 steps[kBpfSteps];      // An entry is at its index, or at that with the lowest bit flipped.
  __u64 scope[kBpfPids / 64];  // A bit for each process.
};

// Constants of one loaded program. The verifier removes the code that they rule out.
struct BpfConfig {
  __u32 instance;
  __u32 source;
  __u32 copy;  // 0, or the number of a stand-in.
  __u32 copies;
  __u32 wake_bytes;
  __u32 gathers;  // See kernel/send.h.
  __u32 whole_system;
  __u32 keeps_others;
  __u32 stack;
  __u32 fingerprints;  // See kernel/stacks.h.
  __u32 slots;         // 0 or a power of two.
  __u32 first_slot;

  __u32 argument_count;
  __u32 address_argument;
  __u32 cache_argument;
  __u32 name_offset;  // kBpfNone if the argument is the name itself.
  __u32 object_size_offset;
  __u32 size_offset;
  __u32 flags_offset;
  __u32 random_offset;
  __u32 tgid_offset;

  // As format/sampling.h has it; the mask is 0 for none.
  __u32 sample_mask;
  __u32 sample_seed;
  __u32 keeps_failures;
  __u32
      page_bytes;  // Of a struct page, if the address is one. The order is then the next argument.
  __u64 first_page;

  // Of a probe. Registers are words of struct pt_regs.
  __u32 argument_registers[kBpfRegisterArguments];
  __u32 result_register;
  __u32 stack_register;
  __u32 link_register;  // kBpfNone if the return address is on the stack.
  __u32 ninth_argument_offset;
  __u32 awaits_return;
  __u32 reads_area;
  __u32 array_argument;
  __u32 count_argument;
  __u32 array_at_entry;
};
