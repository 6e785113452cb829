#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kmem/analysis/census/census.h"

namespace kmem {

inline constexpr std::string_view kPageOwnerRecordStart = "Page allocated via order ";

// Sums page_owner's records by stack as their lines come, so that a dump of any size takes little
// memory. It takes the raw dump, what page_owner_sort makes of it, and show_stacks.
class PageOwnerTally {
 public:
  using DumpVisitor = std::function<void(std::vector<StackRecord> records)>;

  // `visit` gets each dump that the lines hold.
  explicit PageOwnerTally(DumpVisitor visit) : visit_(std::move(visit)) {}

  void AddFrame(std::string_view line);
  // Any other line that FitPageOwner knows. A broken one changes nothing, and gives false.
  bool AddLine(std::string_view line);
  // Takes the raw records at the start of `text` that are just as the kernel printed them, but for
  // the last, which may go on. Returns their length. It is several times as fast as line by line.
  size_t AddPlainRecords(std::string_view text);
  void EndRecord();
  void EndDump();

  // Records whose stacks found no room, and were cut down to their owner.
  uint64_t shortened() const { return shortened_; }
  // Frames that belong to no record.
  uint64_t stray_frames() const { return stray_frames_; }

 private:
  enum class Form { kRaw, kSorted, kStacks };
  struct Record {
    Form form = Form::kRaw;
    uint64_t times = 1;
    std::optional<uint64_t> pages;
    std::optional<uint64_t> order;
    std::optional<uint64_t> pfn;
  };
  struct Sum {
    uint64_t times = 0;
    uint64_t pages = 0;
  };
  struct Dump {
    Form form = Form::kRaw;
    std::unordered_map<std::string, Sum> sums;  // By the order, as one byte, and the frames.
    size_t key_bytes = 0;
    uint64_t records = 0;
    std::string first_record;
    std::optional<uint64_t> first_pfn;
    std::optional<uint64_t> last_pfn;
    bool ascending = true;
  };

  bool StartsAnotherDump(const Record& record);
  void FlushDump();
  void ShortenKeyToOwner();

  DumpVisitor visit_;
  Dump dump_;
  std::optional<Record> record_;
  std::string heading_;  // Of a sorted record.
  std::string key_ = " ";
  std::unordered_map<std::string, bool> is_ordinary_;
  uint64_t shortened_ = 0;
  uint64_t stray_frames_ = 0;
};

// As page_owner_sort or show_stacks would print them.
std::string PageOwnerText(const std::vector<StackRecord>& records);

}  // namespace kmem
