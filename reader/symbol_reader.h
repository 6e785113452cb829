#pragma once

#include <optional>
#include <vector>

#include "kmem/reader/segment.h"

namespace kmem {

// The listings of a capture in the three forms that Capture offers, each read when first asked for.
class SymbolReader {
 public:
  // `segments` must outlive the reader.
  explicit SymbolReader(const Segments& segments) : segments_(segments) {}

  const std::vector<SymbolListing>& All();
  const std::vector<SymbolListing>& Distinct(const History& history);
  const std::vector<Capture::SymbolText>& Texts();

 private:
  void ReadTexts();

  const Segments& segments_;
  std::optional<std::vector<SymbolListing>> all_;
  std::optional<std::vector<SymbolListing>> distinct_;
  std::vector<Capture::SymbolText> texts_;                 // Until All takes them.
  std::vector<std::pair<MemberStore*, Member*>> members_;  // One for each of those.
  bool has_read_texts_ = false;
};

}  // namespace kmem
