#pragma once

#include <cstddef>
#include <memory>

namespace kmem {

// Room that is used again and again. Unlike a vector's it is never cleared, so what is not written
// costs neither time nor pages.
template <typename T>
class ScratchArray {
 public:
  // The old elements may be gone.
  T* Room(size_t count) {
    if (count > room_) values_ = std::make_unique_for_overwrite<T[]>(room_ = count + count / 4);
    return values_.get();
  }
  T* data() const { return values_.get(); }

 private:
  std::unique_ptr<T[]> values_;
  size_t room_ = 0;
};

}  // namespace kmem
