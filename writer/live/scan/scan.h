#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kmem/format/error.h"
#include "kmem/format/kernel_symbols.h"
#include "kmem/format/scan.h"
#include "kmem/format/sink.h"

// Reads the running kernel's memory, and stores none of it. In all of this, `layouts` is a file
// with the kernel's BTF, or empty for the kernel's own.
namespace kmem {

class ReuseWatch;

// Empty if the kernel allows a whole scan, and otherwise "cause; remedy".
std::optional<std::string> WhatLimitsScan(const KernelSymbols& symbols, const std::string& layouts);

struct ScanProgress {
  uint32_t pass = 0;  // From 1; 0 while it waits.
  double share_done = 0;
};
// Returns false to stop the scan.
using ScanListener = std::function<bool(const ScanProgress&)>;

struct OutstandingObject {
  ScanKind kind;
  uint64_t address;  // For pages, the first pfn.
  uint64_t size;     // In bytes, or for pages in frames.
  uint64_t time_ns;
  uint32_t group;  // The same for those of one stack, size and flags.
};

// What a recording leaves to be judged.
struct OutstandingSource {
  std::function<size_t()> count;  // Or a few more or fewer.
  std::function<void(const std::function<void(const OutstandingObject&)>&)> drain;
};

struct ScanSummary {
  uint64_t objects = 0;
  uint64_t freed = 0;
  uint64_t unreferenced = 0;
  uint64_t bytes_read = 0;
  uint64_t reading_ns = 0;  // Without the pauses.
  std::vector<Notice> notices;
};

struct ScanRequest {
  std::string layouts;
  const OutstandingSource& outstanding;
  uint64_t end_ns;    // Of the recording, on its clock.
  ReuseWatch* watch;  // Running since then; null if there can be none.
  ScanListener listener;
};

// Gives `sink` the state of each object. The recording's buffers must be gone. It lowers the
// calling thread's priority for good, and throws only what `sink` does.
ScanSummary ScanOutstanding(const ScanRequest& request, Sink& sink);

// The text of a snapshot's file `holders`; empty if it was stopped. Throws Error, with the remedy.
std::optional<std::string> ScanHolders(const std::string& layouts, const ScanListener& listener);

}  // namespace kmem
