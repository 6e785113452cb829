#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>

#include "kmem/format/series_codec.h"
#include "kmem/io/file.h"
#include "kmem/reader/capture.h"
#include "kmem/reader/tar_index.h"
#include "kmem/writer/capture_writer.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

std::string BytesWrittenBy(const std::function<void(CaptureWriter&)>& write) {
  UniqueFd fd = MakeTemporaryFile();
  CaptureWriter writer(fd.get(), "test.kmem", CaptureWriter::Effort::kRecording);
  write(writer);
  writer.Finish();
  return InputFile(std::move(fd), "test.kmem").Read(0, UINT64_MAX);
}

std::vector<Snapshot> AllSnapshotsOf(Capture& capture) {
  std::vector<Snapshot> all;
  capture.ForEachSnapshot([&](const Snapshot& snapshot) { all.push_back(snapshot); });
  return all;
}

void DamageMemberNamed(std::string& bytes, std::string_view part) {
  for (const TarEntry& entry : IndexTar(InputFile::FromBytes(bytes, ""))) {
    if (entry.name.find(part) != std::string::npos) bytes[entry.offset + entry.size - 1] ^= 1;
  }
}

Snapshot CountingSnapshot(uint64_t time_ns) {
  return {Snapshot::Phase::kSeries,
          time_ns,
          {{"meminfo", fmt::format("MemTotal: 1000 kB\nMemFree: {} kB\n", time_ns)}}};
}

TEST(SeriesTest, AnyChangeOfAnyTextComesBack) {
  std::mt19937 random(14);
  const auto any_text = [&](size_t most) {
    std::string text(random() % most, ' ');
    for (char& c : text) c = "aab1 \n\n\xff"[random() % 9];
    return text;
  };
  Snapshot base{.phase = Snapshot::Phase::kSeries};
  for (int round = 0; round < 3000; ++round) {
    Snapshot next = base;
    if (next.files.size() < 3) next.files.emplace_back(any_text(3), any_text(200));
    if (random() % 50 == 0) next.files.erase(next.files.begin());
    for (auto& [name, text] : next.files) {
      text.replace(random() % (text.size() + 1), random() % 12, any_text(12));
    }
    ASSERT_EQ(DecodeSeriesMember(EncodeSeriesMember(next, base), base), next) << round;
    base = next;
  }
}

TEST(SeriesTest, AnEditGrowsWithTheChangeAndNotWithTheFile) {
  const auto cgroups = [](int first, int usage) {
    std::string text;
    for (int i = first; i < 1000; ++i) {
      text += fmt::format("/service-{}\nanon 0\nfile {}\nsock 0\n", i, i == 500 ? usage : 4096);
    }
    return Snapshot{Snapshot::Phase::kSeries, 0, {{"cgroup_v2", text}}};
  };
  EXPECT_LT(EncodeSeriesMember(cgroups(3, 8192), cgroups(0, 4096)).size(), 40U);
}

TEST(SeriesTest, ACopyFromBeyondTheOldTextIsRefused) {
  const Snapshot base{Snapshot::Phase::kSeries, 0, {{"f", "abc"}}};
  using namespace std::string_view_literals;
  EXPECT_EQ(*DecodeSeriesMember("\1f\4\1x\2\2"sv, base).Find("f"), "xbc");
  EXPECT_THROW(DecodeSeriesMember("\1f\4\1x\2\3"sv, base), Error);
  EXPECT_THROW(DecodeSeriesMember("\1f\4\1x\1\0"sv, base), Error);
}

TEST(SeriesTest, SnapshotsOfEveryKindAreVisitedInTimeOrder) {
  const Snapshot start{Snapshot::Phase::kStart, 5, {{"meminfo", "a\n"}}};
  const Snapshot end{Snapshot::Phase::kEnd, 15, {{"meminfo", "b\n"}}};
  Capture capture = OpenCaptureBytes(BytesWrittenBy([&](CaptureWriter& writer) {
    for (const Snapshot& one : {CountingSnapshot(10), CountingSnapshot(20), end, start}) {
      writer.AddSnapshot(one);
    }
    EXPECT_THROW(writer.AddSnapshot(CountingSnapshot(19)), Error);
  }));
  EXPECT_EQ(AllSnapshotsOf(capture),
            (std::vector{start, CountingSnapshot(10), end, CountingSnapshot(20)}));
  EXPECT_EQ(capture.Snapshots(), (std::vector{end, start}));
  EXPECT_TRUE(capture.complete());
}

TEST(SeriesTest, DamageReachesToTheNextSnapshotThatStandsAlone) {
  std::string bytes = BytesWrittenBy([](CaptureWriter& writer) {
    for (uint64_t i = 0; i < 130; ++i) writer.AddSnapshot(CountingSnapshot(i));
  });
  DamageMemberNamed(bytes, "-series-2-");
  Capture capture = OpenCaptureBytes(bytes);
  EXPECT_EQ(AllSnapshotsOf(capture), (std::vector{CountingSnapshot(0), CountingSnapshot(1),
                                                  CountingSnapshot(128), CountingSnapshot(129)}));
  EXPECT_EQ(capture.damage().size(), 126U);
}

TEST(DumpTest, AFileThatWouldPassTheLimitOfAMemberComesBackWhole) {
  // JSON needs six bytes for each of these.
  const Snapshot large{
      Snapshot::Phase::kEnd, 7, {{"meminfo", "a\n"}, {"vmallocinfo", std::string(11 << 20, '\1')}}};
  Capture capture =
      OpenCaptureBytes(BytesWrittenBy([&](CaptureWriter& writer) { writer.AddSnapshot(large); }));
  EXPECT_TRUE(AllSnapshotsOf(capture) == std::vector{large});
  EXPECT_FALSE(capture.has_imported_files());
  capture.Verify();
  EXPECT_TRUE(capture.complete());
}

TEST(DumpTest, ImportedFilesComeBackWholeOrNotAtAll) {
  using Files = std::vector<std::pair<std::string, std::string>>;
  const Files files = {{"empty", ""}, {"log", std::string(5 << 20, 'x') + "\xff"}, {"a/b", "c"}};
  std::string bytes = BytesWrittenBy([&](CaptureWriter& writer) {
    for (const auto& [name, text] : files) writer.AddImportedFile(InputFile::FromBytes(text, name));
  });
  const auto read = [&] {
    Files found;
    OpenCaptureBytes(bytes).ForEachImportedFile(
        [&](const InputFile& file) { found.emplace_back(file.name(), file.Read(0, UINT64_MAX)); });
    return found;
  };
  EXPECT_TRUE(read() == files);
  DamageMemberNamed(bytes, "-dump-0-4194304-");
  EXPECT_TRUE(read() == (Files{files[0], files[2]}));
}

// No view of kmem-report prints these texts, so the suite's runner cannot compare them.
TEST(SeriesTest, TheConformanceCasesGiveTheirStatedText) {
  const auto texts = [](const std::string& name) {
    std::string all;
    Capture capture = Capture::Open("spec/conformance/" + name + ".kmem");
    capture.ForEachSnapshot([&](const Snapshot& snapshot) {
      all += fmt::format("@{}", snapshot.time_ns);
      for (const auto& [file, text] : snapshot.files) all += fmt::format(" {}={}", file, text);
    });
    capture.ForEachImportedFile([&](const InputFile& file) {
      all += fmt::format("|{}={}", file.name(), file.Read(0, UINT64_MAX));
    });
    return all;
  };
  EXPECT_EQ(texts("valid/series"),
            "@10 meminfo=MemFree: 100 kB\n vmstat=a 1\n@20 cgroups=new\n meminfo=MemFree: 99 kB\n"
            "@20 vmstat= meminfo=99 MemFree\n@25@30 meminfo=alone\n");
  EXPECT_EQ(texts("damaged/series-edits"), "@10 meminfo=abc@17 meminfo=again");
  EXPECT_EQ(texts("valid/dumps"), "@10 meminfo=small vmallocinfo=large|empty=|dmesg=whole");
  EXPECT_EQ(texts("damaged/dump-pieces"), "|good=abc");
}

}  // namespace
}  // namespace kmem
