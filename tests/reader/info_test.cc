#include "kmem/analysis/views/info.h"

#include <gtest/gtest.h>

#include "kmem/analysis/views/capture_facts.h"
#include "kmem/format/text.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

using InfoRows = std::vector<std::string>;

Report InfoOf(const CaptureBuilder& builder) {
  Capture capture = builder.Build();
  return MakeInfoReport(capture);
}

// The value that people see beside `label`, in any record; empty if there is no such line.
std::string InfoLine(const Report& report, std::string_view label) {
  for (const Table& table : report.tables) {
    for (size_t i = 0; i < table.columns.size(); ++i) {
      if (table.form == Table::Form::kRecord && table.columns[i].title == label) {
        return std::get<std::string>(table.rows.at(0).at(i).data);
      }
    }
  }
  return "";
}

TEST(Info, CountsOtherTasksApart) {
  CaptureBuilder b;
  b.Kmalloc("a", 0x100, 8, 8).Kmalloc("a", 0x200, 8, 8).Kfree(0x100).AsOtherTask().Kfree(0x200);
  EXPECT_EQ(RowsText(TableAt(InfoOf(b), "events"), {"total", "other_tasks", "by_name"}),
            InfoRows{"3 1 {kmem:kfree:1,kmem:kmalloc:2}"});
}

TEST(Info, GivesLossesByCpuAndTime) {
  CaptureBuilder b;
  b.Kmalloc("a", 0x100, 8, 8);
  b.Record({2000, Loss{0, 5}}).Record({3000, Loss{3, std::nullopt}}).Record({4000, Loss{0, 2}});
  const Report report = InfoOf(b);
  EXPECT_EQ(RowsText(TableAt(report, "events"), {"lost", "lost_is_exact"}), InfoRows{"7 false"});
  EXPECT_EQ(RowsText(TableAt(report, "events.losses"), {"time_ns", "cpu", "count"}),
            (InfoRows{"2000 0 5", "3000 3 null", "4000 0 2"}));
  EXPECT_EQ(RowsText(TableAt(report, "events.lost_by_cpu"), {"cpu", "count"}),
            (InfoRows{"0 7", "3 null"}));
}

TEST(Info, UnknownFactsAreNull) {
  CaptureBuilder b;
  b.facts.target = {};
  EXPECT_EQ(RowsText(TableAt(InfoOf(b), "target"), {"arch", "byte_order", "word_bits", "cpus"}),
            InfoRows{"null null null null"});
}

TEST(Info, MarksWhatWasAssumed) {
  CaptureBuilder b;
  b.facts.target.assumed = {"page_size"};
  EXPECT_EQ(InfoLine(InfoOf(b), "Page size (assumed)"), "4.0 KiB");
}

TEST(Info, DatesTheStartInUtcAlsoAfter2038) {
  CaptureBuilder b;
  b.facts.recording.start_ns = 0;
  // As `date -u -d @2214131696` gives it, read two seconds into the recording.
  b.facts.recording.wall_clock = {2'000'000'000, 2'214'131'698'000'000'000};
  b.Kmalloc("a", 0x100, 8, 8);
  EXPECT_EQ(InfoLine(InfoOf(b), "Date"), "2040-02-29 12:34:56 UTC");
}

TEST(ShellWords, QuotesWhatAShellWouldChange) {
  EXPECT_EQ(ShellWords({"sh", "-c", "echo 'a'", ""}), R"(sh -c 'echo '\''a'\''' '')");
}

}  // namespace
}  // namespace kmem
