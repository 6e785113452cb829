#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace kmem {

// Small dense numbers that hold for a whole replay, so that views can keep sums in vectors. Each
// is a type of its own, so that one cannot be passed for another.
enum class SiteId : uint32_t { kUnknown };
enum class StackId : uint32_t { kNone };
enum class TaskId : uint32_t { kUnknown, kOutOfScope };
enum class OriginId : uint32_t {};
enum class EntryId : uint32_t {};  // Of one Ledger.

template <typename Id>
constexpr uint32_t IndexOf(Id id) {
  return static_cast<uint32_t>(id);
}

// The first `count` ids, for a range-based loop.
template <typename Id>
struct IdRange {
  struct Iterator {
    Id operator*() const { return Id{index}; }
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
    uint32_t index;
  };
  Iterator begin() const { return {0}; }
  Iterator end() const { return {static_cast<uint32_t>(count)}; }

  size_t count;
};

// A value for each id. Those that were never written are T().
template <typename Id, typename T>
class ById {
 public:
  T& operator[](Id id) {
    if (IndexOf(id) >= values_.size()) values_.resize(size_t{IndexOf(id)} + 1);
    return values_[IndexOf(id)];
  }
  T operator[](Id id) const { return IndexOf(id) < values_.size() ? values_[IndexOf(id)] : T(); }

 private:
  std::vector<T> values_;
};

}  // namespace kmem
