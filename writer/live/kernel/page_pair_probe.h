#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/page_layout.h"
#include "kmem/writer/decode/page_pairs.h"
#include "kmem/writer/live/kernel/tracefs.h"

namespace kmem {

// The memory model, from the arithmetic in the print format of a page event.
PageArray PageArrayOfFormat(std::string_view format_text);

// Makes the kernel say, in a private instance, where some pages' `struct page`s are.
class PagePairProbe {
 public:
  // Throws Error, with the remedy, as do the two ways below when they fail.
  explicit PagePairProbe(const Tracefs& tracefs);

  PageLayout FromTraceText();
  PageLayout FromKprobe();

  PageArray array() const { return array_; }
  // Those behind the layout that was last returned.
  const std::vector<PagePair>& pairs() const { return pairs_; }

 private:
  void EnableForThisThread(const std::string& event);
  std::optional<std::string> AddPageKprobe(std::string_view function);
  TextPagePairs Trace();
  std::optional<PageLayout> Solve(std::vector<PagePair> pairs, std::string source);

  TraceInstance instance_;
  PageArray array_;
  uint32_t word_bits_;
  std::vector<PagePair> pairs_;
};

}  // namespace kmem
