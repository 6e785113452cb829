#pragma once

#include <cstddef>
#include <cstdint>

// What a reader refuses, so that a hostile file cannot take its memory. See spec/FORMAT.md.
namespace kmem::limits {

inline constexpr size_t kMemberBytes = size_t{64} << 20;  // Stored, and after decompression.
inline constexpr size_t kJsonValues = size_t{1} << 20;
inline constexpr size_t kJsonDepth = 32;
inline constexpr size_t kMembers = size_t{1} << 21;
inline constexpr size_t kChunkEvents = size_t{1} << 20;
inline constexpr size_t kChunkValues = size_t{1} << 22;  // Shape values; stack frames too.
inline constexpr size_t kStackDepth = 8192;
inline constexpr size_t kSchemas = size_t{1} << 16;
inline constexpr uint64_t kPageBytes = uint64_t{1} << 30;
inline constexpr size_t kFields = 1024;
inline constexpr uint32_t kCpus = 1 << 16;
inline constexpr size_t kSymbols = size_t{1} << 22;  // Of one ELF table.
inline constexpr size_t kMemberRecords = size_t{1} << 16;
inline constexpr size_t kHistoryRecords = size_t{1} << 24;
inline constexpr uint64_t kHistoryBytes = uint64_t{2} << 30;
inline constexpr size_t kDescriptionBytes = size_t{256} << 20;  // All but events and objects.
inline constexpr size_t kSeriesFiles = 1024;
inline constexpr uint64_t kObjectBytes = uint64_t{2} << 30;

// A compressed input may unpack to this many bytes, plus this many times its own size.
inline constexpr uint64_t kUnpackedBytes = uint64_t{256} << 20;
inline constexpr uint64_t kUnpackedRatio = 500;
// The same for the files that were imported into a capture. Dumps of page_owner repeat a lot.
inline constexpr uint64_t kImportedRatio = 5000;

}  // namespace kmem::limits
