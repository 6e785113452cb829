#include "kmem/reader/capture.h"

#include <gtest/gtest.h>

#include "kmem/io/file.h"
#include "kmem/reader/tar_index.h"
#include "kmem/writer/capture_writer.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

using Kinds = std::vector<std::string>;

// Three chunks of two events, and an object of two parts.
std::string ThreeChunksAndAnObject() {
  CaptureBuilder b;
  b.batch_events = 2;
  b.page_layout = PageLayout{64, "kcore", {{16, 100, 0xffffea0000000400}}};
  for (uint64_t i = 1; i <= 6; ++i) b.Kmalloc("site", i << 8, 8, 8);
  UniqueFd fd = MakeTemporaryFile();
  CaptureWriter writer(fd.get(), "test.kmem");
  b.SendTo(writer);
  const uint64_t object =
      writer.BeginObject({"ab12", "/bin/x", ObjectKind::kUser, ObjectContent::kFull, 6});
  writer.AddObjectPart(object, "abcd");
  writer.AddObjectPart(object, "ef");
  writer.Finish();
  return InputFile(std::move(fd), "test.kmem").Read(0, UINT64_MAX);
}

TarEntry NthMember(const std::string& bytes, std::string_view word, size_t n = 0) {
  for (const TarEntry& entry : IndexTar(InputFile::FromBytes(bytes, ""))) {
    if (entry.name.find(word) != std::string::npos && n-- == 0) return entry;
  }
  throw std::logic_error("no such member");
}

// A negative offset reaches into the member's tar header.
Capture WithFlippedByte(std::string_view word, size_t n, int offset) {
  std::string bytes = ThreeChunksAndAnObject();
  bytes[NthMember(bytes, word, n).offset + offset] ^= 0x10;
  return OpenCaptureBytes(bytes);
}

std::vector<uint64_t> TimesOf(Capture& capture, TimeRange range = {}) {
  std::vector<uint64_t> times;
  capture.ForEachBatch(
      [&](const Batch& batch, const Batch* /*next*/) {
        for (const Event& event : batch.events) times.push_back(event.time_ns / 1000);
      },
      range);
  return times;
}

TEST(Capture, GivesBackWhatWasWrittenOnAnyNumberOfThreads) {
  for (const unsigned threads : {1U, 2U, 8U}) {
    Capture capture = OpenCaptureBytes(ThreeChunksAndAnObject());
    capture.set_threads(threads);
    EXPECT_EQ(TimesOf(capture), (std::vector<uint64_t>{1, 2, 3, 4, 5, 6}));
    EXPECT_TRUE(capture.facts() == CaptureBuilder().facts);
    EXPECT_EQ(capture.ReadObject("ab12", ObjectContent::kFull), "abcdef");
    EXPECT_TRUE(capture.complete());
  }
}

TEST(Capture, ATimeRangeDecodesOnlyItsChunks) {
  Capture capture = WithFlippedByte("events", 0, 20);
  EXPECT_EQ(TimesOf(capture, {3000, 3500}), (std::vector<uint64_t>{3, 4}));
  EXPECT_TRUE(capture.complete());
}

TEST(Capture, DamageToAChunkOrItsHeaderCostsOnlyThatChunk) {
  for (const int offset : {20, -500, -380}) {
    Capture capture = WithFlippedByte("events", 1, offset);
    EXPECT_EQ(TimesOf(capture), (std::vector<uint64_t>{1, 2, 5, 6})) << offset;
    EXPECT_EQ(capture.history().Comm(1, 6000), "init");
    EXPECT_EQ(NoticeKinds(capture.notices()), Kinds{"damaged"});
  }
}

TEST(Capture, BytesMissingFromAChunkCostOnlyThatChunk) {
  std::string bytes = ThreeChunksAndAnObject();
  Capture capture = OpenCaptureBytes(bytes.erase(NthMember(bytes, "events", 1).offset + 9, 7));
  EXPECT_EQ(TimesOf(capture), (std::vector<uint64_t>{1, 2, 5, 6}));
}

TEST(Capture, DamageToAnObjectCostsOnlyThatObject) {
  Capture capture = WithFlippedByte("part", 1, 10);
  EXPECT_FALSE(capture.ReadObject("ab12", ObjectContent::kFull));
  EXPECT_EQ(capture.Totals().total(), 6U);
  EXPECT_EQ(WithFlippedByte("part", 1, -500).objects().at(0).content, ObjectContent::kNone);
}

TEST(Capture, TheEndMemberStandsInForADamagedDescription) {
  for (const char* member : {"kmem.json", "facts", "schemas", "layout"}) {
    Capture capture = WithFlippedByte(member, 0, 15);
    EXPECT_EQ(capture.Totals().total(), 6U);
    EXPECT_EQ(capture.facts().target.hostname, "board");
    EXPECT_EQ(capture.page_layout().value().struct_page_size, 64U);
    EXPECT_FALSE(capture.complete());
  }
}

TEST(Capture, ACutKeepsEarlierEventsAndTheDescription) {
  const std::string bytes = ThreeChunksAndAnObject();
  Capture capture = OpenCaptureBytes(bytes.substr(0, NthMember(bytes, "events", 2).offset + 5));
  EXPECT_EQ(TimesOf(capture), (std::vector<uint64_t>{1, 2, 3, 4}));
  EXPECT_EQ(capture.Symbols().size(), 1U);
  EXPECT_EQ(NoticeKinds(capture.notices()), (Kinds{"cut", "damaged"}));
}

TEST(Capture, NamesThatAMissingHistoryMemberCouldChangeAreUnknown) {
  CaptureBuilder b;
  // Enough records for several members and a checkpoint after them.
  for (int32_t i = 0; i < 30000; ++i) {
    b.Record({static_cast<uint64_t>(i), TaskName{9, 9, "n" + std::to_string(i / 8192)}});
  }
  b.Record({0, TaskName{8, 8, "steady"}});
  std::string bytes = b.Bytes();
  bytes[NthMember(bytes, "history", 2).offset + 20] ^= 1;
  const Capture capture = OpenCaptureBytes(bytes);
  EXPECT_EQ(capture.history().Comm(9, 100), "n0");
  EXPECT_FALSE(capture.history().Comm(9, 12000));
  EXPECT_EQ(capture.history().Comm(9, 29000), "n3");
}

TEST(Capture, LateEventsAreKeptAndCounted) {
  CaptureBuilder b;
  b.batch_events = 1;
  Capture capture = b.At(5000).Kfree(0).At(2000).Kfree(0).Build();
  EXPECT_EQ(TimesOf(capture), (std::vector<uint64_t>{5, 2}));
  EXPECT_EQ(NoticeKinds(capture.notices()), Kinds{"late"});
}

Capture OpenSegments(const std::vector<std::pair<const char*, uint32_t>>& ids_and_numbers) {
  std::vector<Input> inputs;
  for (const auto& [id, number] : ids_and_numbers) {
    CaptureBuilder b;
    b.facts.recording.id = id;
    b.facts.recording.segment = number;
    inputs.push_back(
        {InputFile::FromBytes(b.At(uint64_t{1000} * number).Kfree(0).Bytes(), "segment")});
  }
  return Capture(std::move(inputs));
}

TEST(Capture, SegmentsMakeOneTimelineAndAGapIsLoss) {
  Capture whole = OpenSegments({{"a", 4}, {"a", 3}});
  EXPECT_EQ(TimesOf(whole), (std::vector<uint64_t>{3, 4}));
  EXPECT_FALSE(whole.has_loss());
  EXPECT_EQ(NoticeKinds(OpenSegments({{"a", 1}, {"a", 3}}).notices()),
            (Kinds{"earlier_segments", "segment_gap", "lost"}));
  EXPECT_EQ(NoticeKinds(OpenSegments({{"a", 0}, {"a", 1}}).notices()), Kinds{});
  EXPECT_EQ(NoticeKinds(OpenSegments({{"a", 1}}).notices()), Kinds{"earlier_segments"});
  EXPECT_THROW(OpenSegments({{"a", 1}, {"b", 2}}), Error);
  EXPECT_THROW(OpenSegments({{"a", 1}, {"a", 1}}), Error);
}

}  // namespace
}  // namespace kmem
