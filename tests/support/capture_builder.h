#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/query/dimension.h"
#include "kmem/analysis/query/report.h"
#include "kmem/format/sink.h"
#include "kmem/reader/capture.h"

namespace kmem {

// Makes a small capture from a made-up history, with the tracepoints of a 64-bit Linux 6.1.
//
//   CaptureBuilder b;
//   b.As(10, "cat").Kmalloc("fat_fill_super+0x10", 0x1000, 24, 32).At(5000).Kfree(0x1000);
//   Capture capture = b.Build();
//
// Code is named as "function", "function+0x10" or "function+0x10 [module]". Each event comes
// 1000 ns after the one before, from 1000 on, unless At says otherwise.
class CaptureBuilder {
 public:
  static constexpr uint64_t kGfpKernel = 0xcc0;
  static constexpr uint64_t kGfpZero = 0x100;
  static constexpr uint64_t kFailedPfn = UINT64_MAX;

  CaptureBuilder();

  // Change these freely before Build.
  Facts facts;
  std::optional<PageLayout> page_layout;
  std::vector<Snapshot> snapshots;
  size_t batch_events = 1000;

  // These hold for the events that follow.
  CaptureBuilder& At(uint64_t time_ns);
  CaptureBuilder& OnCpu(uint32_t cpu);
  CaptureBuilder& As(int32_t pid, const std::string& comm);
  CaptureBuilder& AsOtherTask();
  CaptureBuilder& WithGfp(uint64_t gfp);
  CaptureBuilder& ForNode(int32_t node);
  // These hold for the next event alone. Innermost first.
  CaptureBuilder& WithStack(const std::vector<std::string>& kernel_frames);
  CaptureBuilder& WithUserStack(std::vector<uint64_t> frames);

  CaptureBuilder& Kmalloc(const std::string& site, uint64_t ptr, uint64_t requested,
                          uint64_t allocated);
  CaptureBuilder& CacheAlloc(const std::string& site, uint64_t ptr, uint64_t requested,
                             uint64_t allocated);
  CaptureBuilder& Kfree(uint64_t ptr, const std::string& site = "free_it");
  CaptureBuilder& CacheFree(uint64_t ptr, const std::string& cache,
                            const std::string& site = "free_it");
  // Unless WithStack gave one, the stack is __alloc_pages and `caller`, or none if that is empty.
  CaptureBuilder& PageAlloc(const std::string& caller, uint64_t pfn, uint32_t order,
                            int32_t migratetype = 0);
  CaptureBuilder& PageFree(uint64_t pfn, uint32_t order);
  CaptureBuilder& PageFreeBatched(uint64_t pfn);
  CaptureBuilder& Fallback(uint64_t pfn, int32_t order, int32_t fallback_order, int32_t migratetype,
                           int32_t fallback_migratetype, bool change_ownership);
  CaptureBuilder& Lose(uint64_t count);
  CaptureBuilder& Record(HistoryRecord record);

  // Any other event. Define gives the schema its id and address field, and replaces one of the
  // same name. The value of a string field indexes `strings`.
  CaptureBuilder& Define(Schema schema);
  CaptureBuilder& Emit(const std::string& name, std::vector<uint64_t> values,
                       std::vector<std::string> strings = {});

  // The address of a name, made up on first use.
  uint64_t Address(const std::string& code);

  void SendTo(Sink& sink) const;  // All but Finish.
  std::string Bytes() const;
  Capture Build() const;

 private:
  struct MadeEvent {
    SchemaId schema = 0;
    uint64_t time_ns = 1000;
    uint32_t cpu = 0;
    Task task;
    std::vector<uint64_t> values, kernel_stack, user_stack;
    std::vector<std::string> strings;
  };

  std::vector<Schema> schemas_;
  std::vector<MadeEvent> events_;
  std::vector<HistoryRecord> records_;
  std::map<std::string, std::vector<std::string>> functions_;  // By module; "" is the kernel.
  std::vector<std::string> modules_ = {""};
  MadeEvent next_;
  uint64_t gfp_ = kGfpKernel;
  int32_t node_ = -1;
};

Capture OpenCaptureBytes(std::string_view bytes);

// Makes the cells of each table, so that the report may outlive its replay.
Report Held(Report report);
// As the options of those dimensions would make it: {{"site", "d_alloc,ext4_*"}}.
Filter FilterOf(const std::vector<std::pair<std::string, std::string>>& options);

// The table with that path; the test fails by an exception if there is none.
const Table& TableAt(const Report& report, std::string_view path);
// A cell as text: numbers in decimal, and "null" for unknown.
std::string CellText(const Table& table, size_t row, std::string_view key);
// Each row as its cells for `keys`, joined by blanks: for comparing whole tables.
std::vector<std::string> RowsText(const Table& table, const std::vector<std::string>& keys);
// The same for the table with that path.
std::vector<std::string> RowsAt(const Report& report, std::string_view path,
                                const std::vector<std::string>& keys);
std::vector<std::string> NoticeKinds(const std::vector<Notice>& notices);

}  // namespace kmem
