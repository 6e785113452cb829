#include "kmem/analysis/samples/data_source.h"

#include <fmt/core.h>

#include <initializer_list>

namespace kmem {
namespace {

// The names of the bits that are set, from the lowest.
std::string AccessAlternatives(uint64_t mask, std::initializer_list<const char*> names) {
  std::string text;
  for (const char* name : names) {
    if ((mask & 1) != 0) text += fmt::format("{}{}", text.empty() ? "" : " or ", name);
    mask >>= 1;
  }
  return text;
}

// The level and the TLB fields both start with the bits "not available", "hit" and "miss".
std::optional<std::string> WithAccessOutcome(std::string place, uint64_t field) {
  const std::string outcome = AccessAlternatives(field >> 1, {"hit", "miss"});
  if (!place.empty() && !outcome.empty()) place += ' ';
  place += outcome;
  if (place.empty()) return std::nullopt;
  return place;
}

}  // namespace

// Linux 4.14 added a level number, which is exact, beside the mask of levels.
std::string DataSource::NumberedLevel() const {
  constexpr const char* kLevels[] = {
      "",     "L1",       "L2",  "L3",  "L4",        "L2 MHB",  "Memory-side cache",
      "L0",   "Uncached", "CXL", "I/O", "Any cache", "LFB/MAB", "RAM",
      "PMEM", ""};
  constexpr const char* kHops[] = {"", " (another core)", " (another node)", " (another socket)",
                                   " (another board)"};
  const std::string_view level = kLevels[Bits(33, 4)];
  if (level.empty()) return "";
  const uint64_t hops = Bits(43, 3);
  return fmt::format("{}{}{}", Bits(37, 1) != 0 ? "Remote " : "", level,
                     hops < std::size(kHops) ? kHops[hops] : "");
}

std::optional<std::string> DataSource::Level() const {
  const uint64_t field = Bits(5, 14);
  std::string level = NumberedLevel();
  if (level.empty()) {
    level = AccessAlternatives(
        field >> 3,
        {"L1", "LFB/MAB", "L2", "L3", "Local RAM", "Remote RAM (1 hop)", "Remote RAM (2 hops)",
         "Remote Cache (1 hop)", "Remote Cache (2 hops)", "I/O", "Uncached"});
  }
  return WithAccessOutcome(std::move(level), field);
}

std::optional<std::string> DataSource::Snoop() const {
  return WithAccessOutcome(AccessAlternatives(Bits(20, 4) | Bits(38, 2) << 4,
                                              {"None", "Hit", "Miss", "HitM", "Fwd", "Peer"}),
                           0);
}

std::optional<std::string> DataSource::Tlb() const {
  const uint64_t field = Bits(26, 7);
  return WithAccessOutcome(AccessAlternatives(field >> 3, {"L1", "L2", "Walker", "Fault"}), field);
}

std::optional<bool> DataSource::Locked() const {
  // Hardware that knows an access was not locked sets neither bit, but always names the operation.
  if (bits_ == 0 || Bits(24, 1) != 0) return std::nullopt;
  return Bits(25, 1) != 0;
}

}  // namespace kmem
