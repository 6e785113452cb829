#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kmem {

// What a redaction did, for its user. Each part tells of its own work where it does it, so that
// the list names only what this capture had.
class Tally {
 public:
  enum class Fate { kRemoved, kReplaced, kRemains };

  // Telling the same twice is as telling it once.
  void Tell(Fate fate, std::string_view what);
  void Removed(std::string_view what) { Tell(Fate::kRemoved, what); }
  void Replaced(std::string_view what) { Tell(Fate::kReplaced, what); }
  void Remains(std::string_view what) { Tell(Fate::kRemains, what); }

  // A heading for each fate that anything met, and an indented line for each thing.
  std::string Text() const;

 private:
  struct Item {
    Fate fate;
    std::string what;
  };

  std::vector<Item> items_;
};

}  // namespace kmem
