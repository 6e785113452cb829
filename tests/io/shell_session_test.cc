#include "kmem/io/shell_session.h"

#include <gtest/gtest.h>

#include <string>

namespace kmem {
namespace {

std::string WithoutSession(std::string text) {
  BlankShellSession(text);
  return text;
}

TEST(BlankShellSession, KeepsTheNumbersOfLines) {
  EXPECT_EQ(WithoutSession("hi\r\n/ # cat f\r\nline\r\n/ # "), "  \r\n         \r\nline\r\n    ");
}

TEST(BlankShellSession, LeavesRulesWithCommentsAlone) {
  const std::string rules =
      "open+0x4c/0x120 # cat does it\ntask:kworker/* # idle\ntask: a@b # x\n# see ~/notes # 2\n";
  EXPECT_EQ(WithoutSession(rules), rules);
}

TEST(BlankShellSession, KeepsWhatStandsAboveALastPrompt) {
  EXPECT_EQ(WithoutSession("line\n$ exit\n"), "line\n      \n");
}

}  // namespace
}  // namespace kmem
