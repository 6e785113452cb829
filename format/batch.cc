#include "kmem/format/batch.h"

namespace kmem {

void Batch::Clear() {
  events.clear();
  shapes.clear();
  tasks.clear();
  values.clear();
  strings.clear();
  stacks.assign(1, FrameRange{});
  frames.clear();
}

}  // namespace kmem
