#pragma once

#include <cstdint>
#include <vector>

#include "kmem/analysis/census/file_copies.h"
#include "kmem/format/facts.h"
#include "kmem/io/input_file.h"

namespace kmem {

// Finds the kernel's files in what people save and paste, by their contents, and gives them back
// clean, as the files of a snapshot.
class TextSorter {
 public:
  // False if the first `most_bytes` of the file hold nothing of a known kind.
  bool Add(const InputFile& file, uint64_t most_bytes = UINT64_MAX);

  // The last copy of each file is in the last snapshot. Where some came more than once, their
  // first copies are in one before it. Neither has a time.
  std::vector<Snapshot> TakeSnapshots(std::vector<Notice>& notices);

 private:
  FileCopies copies_;
  std::vector<Notice> notices_;
};

}  // namespace kmem
