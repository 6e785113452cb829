#include "kmem/format/chunk.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>

#include "kmem/format/text.h"
#include "kmem/writer/collector.h"

namespace kmem {
namespace {

SchemaSet SchemasOfEveryKind() {
  SchemaSet schemas;
  schemas.Add({.id = 3, .name = "a:ptr", .fields = {{"size"}, {"ptr"}}, .address_field = 1});
  schemas.Add({.id = 700,
               .name = "a:text",
               .fields = {{"n", FieldKind::kSigned}, {"s", FieldKind::kString}}});
  schemas.Add({.id = 0, .name = "a:empty"});
  return schemas;
}

std::string EventLine(const Schema& schema, const NewEvent& event) {
  std::string line = fmt::format("{} {} {} {} {} {}", schema.name, event.time_ns, event.cpu,
                                 event.task.pid, event.task.tid, event.task.other);
  for (size_t i = 0; i < event.values.size(); ++i) {
    const uint64_t value = event.values[i];
    line += " " + (schema.fields[i].is_integer() ? Hex(value) : HexBytes(event.strings[value]));
  }
  for (const uint64_t frame : event.kernel_stack) line += " k" + Hex(frame);
  for (const uint64_t frame : event.user_stack) line += " u" + Hex(frame);
  return line;
}

// Encodes each batch, decodes it again, and keeps what came back.
struct RoundTripSink : Sink {
  SchemaSet schemas = SchemasOfEveryKind();
  std::string last_chunk;
  Batch decoded;
  std::vector<std::string> lines;

  void AddEvents(const Batch& batch) override {
    last_chunk.clear();
    for (const std::string& piece : EncodeChunk(batch, schemas)) last_chunk += piece;
    DecodeChunk(last_chunk, schemas, decoded);
    const std::vector<std::string_view> strings(decoded.strings.begin(), decoded.strings.end());
    for (const Event& event : decoded.events) {
      const Shape& shape = decoded.shapes[event.shape];
      const Schema& schema = *schemas.Find(shape.schema);
      std::vector<uint64_t> values(schema.fields.size());
      for (uint32_t i = 0; i < values.size(); ++i) values[i] = decoded.Value(event, schema, i);
      lines.push_back(
          EventLine(schema, {event.time_ns, event.cpu, decoded.tasks[event.task], values, strings,
                             decoded.Stack(shape.kernel_stack), decoded.Stack(event.user_stack)}));
    }
  }
};

// Returns the lines of the events that it made.
std::vector<std::string> SendRandomEvents(uint64_t seed, size_t count, RoundTripSink& sink) {
  std::mt19937_64 random(seed);
  // Mostly a few small values, so that things repeat, and now and then any width at all.
  const auto number = [&] {
    return random() % 4 != 0 ? random() % 5 : random() >> (random() % 64);
  };
  const auto numbers = [&](size_t n) {
    std::vector<uint64_t> all(n);
    for (uint64_t& one : all) one = number();
    return all;
  };
  Collector collector(sink, 1 + random() % count);
  std::vector<std::string> lines;
  uint64_t time_ns = random() >> 2;
  const uint64_t cpus = 1 + seed % 9;
  for (size_t i = 0; i < count; ++i) {
    const Schema& schema = sink.schemas.all()[random() % 3];
    std::vector<uint64_t> values = numbers(schema.fields.size());
    const std::string text(number() % 200, static_cast<char>(number()));
    const std::vector<std::string_view> strings = {text};
    if (schema.id == 700) values[1] = 0;
    const std::vector<uint64_t> kernel = numbers(random() % 4);
    const std::vector<uint64_t> user = numbers(random() % 3);
    time_ns += number() >> (random() % 50 == 0 ? 8 : 40) | random() % 300;
    const NewEvent event{
        time_ns,
        static_cast<uint32_t>(random() % cpus * 100 - 1),
        Task{static_cast<int32_t>(number()), static_cast<int32_t>(number()), random() % 8 == 0},
        values,
        strings,
        kernel,
        user};
    collector.Add(schema, event);
    lines.push_back(EventLine(schema, event));
  }
  collector.Flush();
  return lines;
}

TEST(Chunk, RandomEventsComeBackExactly) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    RoundTripSink sink;
    const std::vector<std::string> sent = SendRandomEvents(seed, 600, sink);
    ASSERT_EQ(sink.lines, sent) << "seed " << seed;
  }
}

TEST(Chunk, AnUnknownColumnIsSkipped) {
  RoundTripSink sink;
  SendRandomEvents(1, 50, sink);
  Batch extended;
  DecodeChunk("\x7f\x03new" + sink.last_chunk, sink.schemas, extended);
  EXPECT_EQ(EncodeChunk(extended, sink.schemas), EncodeChunk(sink.decoded, sink.schemas));
}

TEST(Chunk, ContentThatIsCutAnywhereIsRefused) {
  RoundTripSink sink;
  Collector collector(sink);
  const std::vector<uint64_t> values = {8, 0x1000};
  collector.Add(*sink.schemas.Find(3), {.time_ns = 5, .values = values});
  collector.Flush();
  Batch batch;
  for (size_t size = 0; size < sink.last_chunk.size(); ++size) {
    EXPECT_THROW(DecodeChunk(sink.last_chunk.substr(0, size), sink.schemas, batch), Error) << size;
  }
}

}  // namespace
}  // namespace kmem
