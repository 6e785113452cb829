#include "kmem/cli/common/options.h"

#include <gtest/gtest.h>

#include "kmem/format/error.h"

namespace kmem {
namespace {

// What was applied, in order, and then the operands; or else the error.
std::string ParsedAs(const std::vector<std::string>& arguments, bool command_line = false) {
  std::string log;
  Options options;
  options.Each("-g,--stacks", "", "", [&](const std::string&) { log += "g "; });
  options.Each("-s,--sort", "KEY", "", [&](const std::string& key) { log += "s=" + key + " "; });
  try {
    for (const std::string& operand : ParseOptions(options, arguments, command_line)) {
      log += "<" + operand + ">";
    }
  } catch (const UsageError& error) {
    return error.what();
  }
  return log;
}

TEST(Options, ApplyInOrderOnEitherSideOfOperands) {
  EXPECT_EQ(ParsedAs({"-gsa", "x", "--sort=b", "-", "--sort", "-g", "--stacks"}),
            "g s=a s=b s=-g g <x><->");
  EXPECT_EQ(ParsedAs({"-s", "--", "--", "-g", "--"}), "s=-- <-g><-->");
}

TEST(Options, ACommandLineKeepsItsOwn) {
  EXPECT_EQ(ParsedAs({"-g", "ls", "-s", "--"}, true), "g <ls><-s><-->");
}

TEST(Options, ValuesAreStoredInOneSpelling) {
  std::string by;
  std::optional<uint64_t> older_ns;
  std::vector<uint32_t> orders;
  Options options;
  options.Choice("--by", {"site", "stack"}, "", by);
  options.Seconds("--older", "", older_ns);
  options.NumberList("--order", "N", "", 10, orders);
  ParseOptions(options, {"--by", "Stack", "--older=2ms", "--order=2-3", "--order=0,2"}, false);
  EXPECT_EQ(by, "stack");
  EXPECT_EQ(older_ns, 2'000'000U);
  EXPECT_EQ(orders, (std::vector<uint32_t>{0, 2, 3}));
  EXPECT_THROW(ParseOptions(options, {"--order=11"}, false), UsageError);
}

TEST(Options, MistakesAreNamed) {
  EXPECT_EQ(ParsedAs({"--nope=1"}), "unknown option --nope");
  EXPECT_EQ(ParsedAs({"--sta"}), "unknown option --sta");
  EXPECT_EQ(ParsedAs({"-x"}), "unknown option -x");
  EXPECT_EQ(ParsedAs({"-s"}), "-s needs a value: KEY");
  EXPECT_EQ(ParsedAs({"--stacks=1"}), "--stacks takes no value");
}

}  // namespace
}  // namespace kmem
