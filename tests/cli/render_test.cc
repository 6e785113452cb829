#include "kmem/cli/render/render.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdio>

#include "kmem/cli/render/csv_renderer.h"
#include "kmem/cli/render/json_renderer.h"
#include "kmem/cli/render/json_writer.h"
#include "kmem/cli/render/text_renderer.h"

namespace kmem {
namespace {

// These reports are too small to be flushed, so they need no file.
std::string RenderedText(const Report& report, std::optional<size_t> width = std::nullopt) {
  Output output(nullptr);
  RenderText(report, width, output);
  return output.text();
}

std::string RenderedBy(void (*render)(const Report&, Output&), const Report& report) {
  Output output(nullptr);
  render(report, output);
  return output.text();
}

Table TwoCallers() {
  return {.path = "slab.callers",
          .title = "Callers",
          .columns = {{"callsite", "Site"}, {"bytes", "Size", Unit::kBytes}, {"module", ""}},
          .rows = {{"alloc_pipe_info+0xcd", 1536, "fat"}, {Value(), 8, Value()}}};
}

Table SmallSummary() {
  Table table{.path = "slab.summary", .title = "Summary"};
  table.AddField({"hits", "Hits"}, 2);
  table.AddField({"", "For people"}, Value());
  return table;
}

TEST(RenderText, AlignsTextLeftAndNumbersRight) {
  EXPECT_EQ(RenderedText({.tables = {TwoCallers(), SmallSummary()}}),
            "Callers\n"
            "  Site                     Size\n"
            "  alloc_pipe_info+0xcd  1.5 KiB\n"
            "  unknown                   8 B\n"
            "\n"
            "Summary\n"
            "  Hits        2\n"
            "  For people  unknown\n");
}

TEST(RenderText, ShortensTheWidestTextColumnToFit) {
  EXPECT_EQ(RenderedText({.tables = {TwoCallers()}}, 25),
            "Callers\n"
            "  Site               Size\n"
            "  alloc_..o+0xcd  1.5 KiB\n"
            "  unknown             8 B\n");
}

TEST(RenderText, NeverShortensAnAddressOrANumber) {
  const Table table{.title = "T",
                    .columns = {{"", "P"}, {"", "N"}},
                    .rows = {{"0xffff8aaf4111a000", UINT64_MAX}}};
  EXPECT_EQ(RenderedText({.tables = {table}}, 10), RenderedText({.tables = {table}}));
}

TEST(RenderText, AlignsWideAndEscapedNames) {
  const Table table{
      .title = "T", .columns = {{"", "Task"}, {"", "N"}}, .rows = {{"漢字", 1}, {"\x1b[m", -2}}};
  EXPECT_EQ(RenderedText({.tables = {table}}),
            "T\n"
            "  Task     N\n"
            "  漢字     1\n"
            "  \\x1b[m  -2\n");
}

TEST(RenderText, SaysHowManyRowsItLeftOut) {
  Table table = TwoCallers();
  table.text_rows = 1;
  EXPECT_TRUE(RenderedText({.tables = {table}}).ends_with("1.5 KiB\n  ... 1 more row\n"));
}

TEST(RenderText, PutsLossFirstAndOtherNoticesLast) {
  const Report report{.tables = {Table{.title = "T", .columns = {{"", "N"}}}, Table{.path = "x"}},
                      .notices = {{"unnamed", "3 addresses have no name"}, {"lost", "5 lost\a"}}};
  EXPECT_EQ(RenderedText(report, 22),
            "Warning: 5 lost\\x07\n\nT\n  (none)\n\nNote: 3 addresses have\n  no name\n");
}

TEST(RenderJson, NestsByPathAndHoldsEveryRow) {
  Table top{.path = "."};
  top.AddField({"complete", ""}, true);
  Table callers = TwoCallers();
  callers.text_rows = 1;
  const Table for_people{.title = "T", .columns = {{"n", "N"}}, .rows = {{1}}};
  EXPECT_EQ(RenderedBy(RenderJson, {.tables = {SmallSummary(), top, for_people, callers},
                                    .notices = {{"lost", "5 lost"}}}),
            R"({
  "slab": {
    "summary": {
      "hits": 2
    },
    "callers": [
      {"callsite":"alloc_pipe_info+0xcd","bytes":1536,"module":"fat"},
      {"callsite":null,"bytes":8,"module":null}
    ]
  },
  "complete": true,
  "notices": [
    {"kind":"lost","message":"5 lost"}
  ]
}
)");
}

TEST(RenderJson, AlwaysHasNotices) {
  EXPECT_EQ(RenderedBy(RenderJson, {}), "{\n  \"notices\": []\n}\n");
}

TEST(AppendJson, KeepsIntegersExactAndWritesNoNan) {
  std::string json;
  AppendJson(json, Value::List{UINT64_MAX, INT64_MIN, 12.5, std::nan(""), HUGE_VAL});
  EXPECT_EQ(json, "[18446744073709551615,-9223372036854775808,12.5,null,null]");
}

TEST(RenderCsv, GivesOneTableWithoutItsSummary) {
  EXPECT_EQ(
      RenderedBy(RenderCsv, {.tables = {SmallSummary(), TwoCallers()}, .notices = {{"a", "b"}}}),
      "callsite,bytes,module\nalloc_pipe_info+0xcd,1536,fat\n,8,\n");
}

TEST(RenderCsv, JoinsSeveralTablesUnderOneHeader) {
  const Table pages{.path = "page",
                    .columns = {{"orders", ""}, {"bytes", ""}},
                    .rows = {{Value::List{0, 1}, -4096}}};
  EXPECT_EQ(RenderedBy(RenderCsv, {.tables = {TwoCallers(), pages}}),
            "table,callsite,bytes,module,orders\n"
            "slab.callers,alloc_pipe_info+0xcd,1536,fat,\n"
            "slab.callers,,8,,\n"
            "page,,-4096,,\"[0,1]\"\n");
}

TEST(RenderCsv, GivesRecordsAsKeysAndValues) {
  Report report{.tables = {SmallSummary(), TwoCallers()}};
  report.tables.back().rows.pop_back();
  FoldRowsIntoRecords(report);
  EXPECT_EQ(RenderedBy(RenderCsv, report),
            "key,value\nslab.summary.hits,2\nslab.callers.0.callsite,alloc_pipe_info+0xcd\n"
            "slab.callers.0.bytes,1536\nslab.callers.0.module,fat\n");
}

TEST(Render, FailsOnAFullDisk) {
  std::FILE* full = std::fopen("/dev/full", "we");
  if (full == nullptr) GTEST_SKIP() << "no /dev/full";
  EXPECT_THROW(Render({.tables = {TwoCallers()}}, OutputFormat::kText, full), Error);
  static_cast<void>(std::fclose(full));
}

}  // namespace
}  // namespace kmem
