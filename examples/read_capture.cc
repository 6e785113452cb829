// Prints the bytes that each kind of slab allocation in a capture asked for.
#include <cinttypes>
#include <cstdio>
#include <map>

#include "kmem/reader/capture.h"

int main(int argc, char** argv) try {
  kmem::Capture capture = kmem::Capture::Open(argc > 1 ? argv[1] : "capture.kmem");
  std::map<std::string, uint64_t> requested;
  capture.ForEachBatch([&](const kmem::Batch& batch, const kmem::Batch* /*next*/) {
    for (const kmem::Event& event : batch.events) {
      if (batch.tasks[event.task].other) continue;  // Recorded only to end lifetimes.
      const kmem::Schema& schema = *capture.schemas().Find(batch.shapes[event.shape].schema);
      if (const auto field = schema.FieldIndex("bytes_req")) {
        requested[schema.name] += batch.Value(event, schema, *field);
      }
    }
  });
  for (const auto& [name, bytes] : requested) std::printf("%s %" PRIu64 "\n", name.c_str(), bytes);
  for (const kmem::Notice& notice : capture.notices()) {
    std::fprintf(stderr, "%s\n", notice.message.c_str());
  }
  return capture.complete() ? 0 : 3;
} catch (const kmem::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
