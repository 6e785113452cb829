#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "kmem/analysis/census/census.h"

// The kinds of text that an account is made from. Each has a file with two functions: one says how
// a trimmed line fits the kind, and one reads a whole text of that kind into a Census.
namespace kmem {

struct LineFit {
  enum Role {
    kForeign,
    kBroken,  // It starts like a row, but is cut, wrapped or damaged.
    kTitle,   // This and the next are proof of the kind.
    kRow,
    kDetail,  // These three fit only after a title or a row.
    kFrame,
    kNoise,  // Not needed, and not kept.
  };

  Role role = kForeign;
  std::string_view key = {};  // What one moment has once; empty if there is no such thing.
};

struct KindText {
  std::string_view text;
  std::string_view label;  // The cgroup or the cache that it is of; empty if unknown.
};

struct TextKind {
  enum Repeats {
    kNever,     // A key that comes again starts another moment.
    kRarely,    // One moment may have a key twice, as two caches may share a name.
    kOwnRules,  // The kind's reader sorts that out.
  };

  std::string_view name;  // That of the kernel's file.
  LineFit (*fit)(std::string_view line);
  // Returns the number of lines that it could not read.
  uint64_t (*read)(KindText text, Census& census);
  Repeats repeats = kNever;
  bool labelled = false;  // A machine has one such file for each cgroup, or each cache.
};

std::span<const TextKind> TextKinds();
const TextKind* FindTextKind(std::string_view name);

// For messages.
inline constexpr const char* kTextKindNames =
    "meminfo, slabinfo, slabtop -o, vmallocinfo, buddyinfo, pagetypeinfo, zoneinfo, allocinfo, "
    "page_owner, kmemleak, alloc_calls, alloc_traces, memory.stat or /proc/cgroups";

LineFit FitMeminfo(std::string_view line);
uint64_t ReadMeminfo(KindText text, Census& census);

LineFit FitSlabinfo(std::string_view line);
uint64_t ReadSlabinfo(KindText text, Census& census);

LineFit FitSlabtop(std::string_view line);
uint64_t ReadSlabtop(KindText text, Census& census);

LineFit FitVmallocinfo(std::string_view line);
uint64_t ReadVmallocinfo(KindText text, Census& census);

LineFit FitBuddyinfo(std::string_view line);
uint64_t ReadBuddyinfo(KindText text, Census& census);

LineFit FitPagetypeinfo(std::string_view line);
uint64_t ReadPagetypeinfo(KindText text, Census& census);

LineFit FitZoneinfo(std::string_view line);
uint64_t ReadZoneinfo(KindText text, Census& census);

LineFit FitAllocinfo(std::string_view line);
uint64_t ReadAllocinfo(KindText text, Census& census);

LineFit FitPageOwner(std::string_view line);
uint64_t ReadPageOwner(KindText text, Census& census);

LineFit FitKmemleak(std::string_view line);
uint64_t ReadKmemleak(KindText text, Census& census);

LineFit FitAllocTraces(std::string_view line);
uint64_t ReadAllocTraces(KindText text, Census& census);
// The copies in `text`: each starts with the same site and stack.
std::vector<std::string_view> SplitAllocTraces(std::string_view text);

LineFit FitMemoryStat(std::string_view line);
uint64_t ReadMemoryStat(KindText text, Census& census);

LineFit FitProcCgroups(std::string_view line);
uint64_t ReadProcCgroups(KindText text, Census& census);

LineFit FitCgroupStat(std::string_view line);
uint64_t ReadCgroupStat(KindText text, Census& census);

// What the kinds share.

// Removes the first word if it is a decimal number.
std::optional<uint64_t> TakeDecimal(std::string_view& text);
// Removes `words`, however they are spaced, if `text` starts with them.
bool TakeWords(std::string_view& text, std::string_view words);
bool IsListed(std::string_view word, std::span<const std::string_view> list);

// As TakeWord, but a comma ends a word too.
std::string_view TakeZoneWord(std::string_view& text);
// Removes "Node 0, zone Normal".
std::optional<ZonePages> TakeZoneName(std::string_view& text);
// Reads a count for each order into `zone`. False unless that is all of `text`.
bool ReadFreeBlocks(std::string_view text, ZonePages& zone);
// Removes the rows that have fewer orders than another, and so were cut. Returns how many.
uint64_t DropCutZones(std::vector<ZonePages>& zones);

}  // namespace kmem
