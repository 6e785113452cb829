// Writes example.kmem: a capture of three made-up kmalloc events.
#include <cstdio>

#include "kmem/io/output_file.h"
#include "kmem/writer/capture_writer.h"

int main() try {
  kmem::OutputFile file("example.kmem", kmem::OutputFile::Appear::kOnCommit);
  kmem::CaptureWriter writer(file.fd(), file.name());
  writer.SetFacts({.target = {.hostname = "example", .word_bits = 64}});

  kmem::Schema kmalloc{.id = 0, .name = "kmem:kmalloc", .address_field = 1};
  kmalloc.fields = {{"call_site"}, {"ptr"}, {"bytes_req"}, {"bytes_alloc"}};
  writer.AddSchemas({&kmalloc, 1});

  // Events that differ only in time, CPU, task and address share a shape.
  kmem::Batch batch;
  batch.tasks = {{.pid = 1, .tid = 1}};
  batch.shapes = {{.schema = kmalloc.id}};
  batch.values = {0xffffffff81000010, /* ptr is in each event */ 0, 100, 128};
  for (uint64_t i = 0; i < 3; ++i) {
    batch.events.push_back({.time_ns = 1000 * i, .address = 0x1000 + 128 * i, .cpu = 0});
  }
  writer.AddEvents(batch);
  writer.Finish();
  file.Commit();
} catch (const kmem::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
