#pragma once

#include <algorithm>
#include <vector>

namespace kmem {

// Items of one time keep their order, which among history records has a meaning.
template <typename Item>
void SortByTime(std::vector<Item>& items) {
  const auto earlier = [](const Item& a, const Item& b) { return a.time_ns < b.time_ns; };
  if (!std::is_sorted(items.begin(), items.end(), earlier)) {
    std::stable_sort(items.begin(), items.end(), earlier);
  }
}

}  // namespace kmem
