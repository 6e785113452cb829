#include "kmem/cli/redact/tally.h"

#include <utility>

namespace kmem {

void Tally::Tell(Fate fate, std::string_view what) {
  for (const Item& item : items_) {
    if (item.fate == fate && item.what == what) return;
  }
  items_.push_back({fate, std::string(what)});
}

std::string Tally::Text() const {
  std::string text;
  for (auto [fate, heading] :
       {std::pair(Fate::kRemoved, "Removed:\n"), std::pair(Fate::kReplaced, "Replaced:\n"),
        std::pair(Fate::kRemains, "Remains:\n")}) {
    for (const Item& item : items_) {
      if (item.fate != fate) continue;
      text.append(std::exchange(heading, "")).append("  ").append(item.what).append("\n");
    }
  }
  return text;
}

}  // namespace kmem
