#include "kmem/cli/render/escape.h"

#include <gtest/gtest.h>

#include "kmem/cli/render/utf8.h"

namespace kmem {
namespace {

std::string AsJsonString(std::string_view text) {
  std::string out;
  AppendJsonString(out, text);
  return out;
}

std::string AsCsvText(std::string_view text) {
  std::string out;
  AppendCsvText(out, text);
  return out;
}

TEST(EscapeForTerminal, LeavesTextInAnyScriptAlone) {
  EXPECT_EQ(EscapeForTerminal("kworker/0:1 é 漢 😀"), "kworker/0:1 é 漢 😀");
}

TEST(EscapeForTerminal, ShowsControlCharacters) {
  EXPECT_EQ(EscapeForTerminal(std::string("\x1b[2J\r\n\t\x7f\0", 9)),
            R"(\x1b[2J\x0d\x0a\x09\x7f\x00)");
}

TEST(EscapeForTerminal, ShowsEightBitControlsAndDirectionOverrides) {
  EXPECT_EQ(EscapeForTerminal("\xc2\x9b|\x9b|\xe2\x80\xae\xe2\x80\xac"),
            R"(\u009b|\x9b|\u202e\u202c)");
}

TEST(EscapeForTerminal, ShowsEachByteOfInvalidUtf8) {
  EXPECT_EQ(EscapeForTerminal("\xc0\xaf"), R"(\xc0\xaf)");                  // Overlong.
  EXPECT_EQ(EscapeForTerminal("\xe0\x80\x9b"), R"(\xe0\x80\x9b)");          // An overlong ESC.
  EXPECT_EQ(EscapeForTerminal("\xed\xa0\x80"), R"(\xed\xa0\x80)");          // A surrogate.
  EXPECT_EQ(EscapeForTerminal("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");  // Above U+10FFFF.
  EXPECT_EQ(EscapeForTerminal("x\xe6\xbc"), R"(x\xe6\xbc)");  // Cut, as the kernel cuts a comm.
}

TEST(AppendJsonString, EscapesQuotesAndControls) {
  EXPECT_EQ(AsJsonString("a\"b\\c\n\x1b\x7f漢"), R"("a\"b\\c\n\u001b\u007f漢")");
}

TEST(AppendJsonString, ReplacesInvalidUtf8) { EXPECT_EQ(AsJsonString("x\xffy"), "\"x\uFFFDy\""); }

TEST(AppendCsvText, QuotesOnlyWhereNeeded) {
  EXPECT_EQ(AsCsvText("fork+0x1a"), "fork+0x1a");
  EXPECT_EQ(AsCsvText("a,\"b\""), R"("a,""b""")");
  EXPECT_EQ(AsCsvText("a;=b"), R"("a;=b")");
}

TEST(AppendCsvText, DisarmsFormulas) {
  EXPECT_EQ(AsCsvText("=1+1"), "'=1+1");
  EXPECT_EQ(AsCsvText("+1"), "'+1");
  EXPECT_EQ(AsCsvText("-bash"), "'-bash");
  EXPECT_EQ(AsCsvText(" @SUM(A1,A2)"), "\"' @SUM(A1,A2)\"");
  EXPECT_EQ(AsCsvText("\t=1"), R"(\x09=1)");
}

TEST(DisplayWidth, CountsColumnsAndNotBytes) {
  EXPECT_EQ(DisplayWidth("é"), 1U);
  EXPECT_EQ(DisplayWidth("e\u0301"), 1U);
  EXPECT_EQ(DisplayWidth("漢字😀"), 6U);
}

TEST(ShortenToWidth, KeepsBothEnds) {
  EXPECT_EQ(ShortenToWidth("alloc_pipe_info+0xcd", 20), "alloc_pipe_info+0xcd");
  EXPECT_EQ(ShortenToWidth("alloc_pipe_info+0xcd", 12), "alloc..+0xcd");
}

TEST(ShortenToWidth, NeverSplitsACharacterOrOverflows) {
  for (size_t width = 0; width < 16; ++width) {
    const std::string text = ShortenToWidth("漢a字e\u0301漢字漢字b", width);
    EXPECT_LE(DisplayWidth(text), width);
    EXPECT_EQ(EscapeForTerminal(text), text);
  }
}

}  // namespace
}  // namespace kmem
