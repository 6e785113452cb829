#include "kmem/analysis/names/missing_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "kmem/symbolizer/elf/object_id.h"

namespace kmem {

std::optional<Notice> MissingNames::Summary(std::string kind, std::string_view lack) const {
  constexpr size_t kListed = 4;
  std::vector<std::pair<size_t, const std::string*>> groups;
  size_t total = 0;
  for (const auto& [remedy, addresses] : addresses_) {
    groups.emplace_back(addresses.size(), &remedy);
    total += addresses.size();
  }
  if (total == 0) return std::nullopt;
  std::stable_sort(groups.begin(), groups.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });

  std::string message =
      fmt::format("{} {} {}", total, total == 1 ? "address has" : "addresses have", lack);
  for (size_t index = 0; index < std::min(groups.size(), kListed); ++index) {
    const auto& [count, remedy] = groups[index];
    message += fmt::format("{} {} {}", index == 0 ? ":" : ";", count, *remedy);
    total -= count;
  }
  if (total != 0) message += fmt::format("; {} in other files", total);
  return Notice{std::move(kind), std::move(message)};
}

std::string InBinary(const WantedBinary& binary, std::string_view remedy) {
  std::string text = "in " + binary.path;
  if (binary.kind == ObjectKind::kKernel) text = "in the kernel";
  if (binary.kind == ObjectKind::kModule) text = "in module " + binary.module;
  if (IsBuildId(binary.id)) text += ", build-id " + binary.id;
  return fmt::format("{} ({})", text, remedy);
}

}  // namespace kmem
