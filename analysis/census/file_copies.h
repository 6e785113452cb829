#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/facts.h"

namespace kmem {

// Gathers lines into copies of the kernel's files, and tells where one copy ends and the next
// begins. Of each file it keeps the first copy and the last.
class FileCopies {
 public:
  struct TooLarge : Error {
    using Error::Error;
  };

  // What stood between a line and the one before it of its kind.
  enum class Gap { kNone, kText, kTitle, kCommand };

  // `name` is the kind's, and then ":" and the label if it has one.
  void AddLine(const TextKind& kind, const std::string& name, std::string_view line, LineFit fit,
               Gap gap);
  void AddCopy(const std::string& name, std::string text);
  // No copy goes on into the next file.
  void EndFile();

  uint64_t added() const { return added_; }
  // One snapshot, or two if some file came more than once. Adds notices that say so.
  std::vector<Snapshot> TakeSnapshots(std::vector<Notice>& notices);

 private:
  struct Open {
    std::string text;
    std::unordered_map<std::string, size_t> keys;  // Where in the text each first came.
    size_t first_key_at = 0;
    size_t run_start = 0;  // After the last gap.
    uint64_t run_rows = 0;
    bool run_has_title = false;
  };
  struct Kept {
    std::string first;
    std::string last;
    uint64_t copies = 0;
    bool passed_over = false;  // The last copy was cut, and an earlier one stands in.
  };

  void Split(const std::string& name, Open& open, size_t at);

  std::map<std::string, Open> open_;
  std::map<std::string, Kept> kept_;
  uint64_t added_ = 0;
};

}  // namespace kmem
