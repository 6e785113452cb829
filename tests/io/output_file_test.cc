#include "kmem/io/output_file.h"
#include "kmem/io/file.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include "scratch_folder.h"

namespace kmem {
namespace {

using Appear = OutputFile::Appear;
using Files = ScratchFolder::Files;

void WriteAndCommit(const std::string& path, Appear appear) {
  OutputFile file(path, appear);
  WriteAll(file.fd(), "new", path);
  file.Commit();
}

class OutputFileTest : public testing::TestWithParam<Appear> {
 protected:
  ScratchFolder folder_;
};

TEST_P(OutputFileTest, KeepsTheEarlierFileAndIsPrivateWhateverThatWas) {
  folder_.Put("out", "earlier");
  std::filesystem::permissions(folder_ / "out", std::filesystem::perms(0666));
  WriteAndCommit(folder_ / "out", GetParam());
  EXPECT_EQ(folder_.files(), (Files{{"out", "new"}, {"out.old", "earlier"}}));
  EXPECT_EQ(std::filesystem::status(folder_ / "out").permissions(), std::filesystem::perms(0600));
}

TEST_P(OutputFileTest, DoesNotWriteThroughALink) {
  folder_.Put("other", "precious");
  std::filesystem::create_symlink(folder_ / "other", folder_ / "out");
  WriteAndCommit(folder_ / "out", GetParam());
  EXPECT_EQ(folder_.files(),
            (Files{{"other", "precious"}, {"out", "new"}, {"out.old", "precious"}}));
}

TEST_P(OutputFileTest, FailsIfTheEarlierFileCannotBeKept) {
  folder_.Put("out", "earlier");
  std::filesystem::create_directory(folder_ / "out.old");
  EXPECT_THROW(WriteAndCommit(folder_ / "out", GetParam()), Error);
  EXPECT_EQ(folder_.files(), (Files{{"out", "earlier"}}));
}

TEST_P(OutputFileTest, WritesIntoANamedPipeAndLeavesItThere) {
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  const UniqueFd reader(open((folder_ / "pipe").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  WriteAndCommit(folder_ / "pipe", GetParam());
  std::string received(3, '\0');
  EXPECT_EQ(read(reader.get(), received.data(), received.size()), 3);
  EXPECT_EQ(received, "new");
  EXPECT_TRUE(std::filesystem::is_fifo(folder_ / "pipe"));
}

TEST_P(OutputFileTest, NamesAFolderThatIsMissing) {
  EXPECT_EQ(ErrorOf([&] { WriteAndCommit(folder_ / "no/out", GetParam()); }),
            folder_ / "no/out: No such file or directory; choose another file with -o");
}

INSTANTIATE_TEST_SUITE_P(EitherWay, OutputFileTest,
                         testing::Values(Appear::kAtOnce, Appear::kOnCommit));

TEST(OutputFile, WithoutACommitOnlyARecordingLeavesATrace) {
  const ScratchFolder folder;
  folder.Put("out", "earlier");
  WriteAll(OutputFile(folder / "out", Appear::kOnCommit).fd(), "half", "out");
  EXPECT_EQ(folder.files(), (Files{{"out", "earlier"}}));
  WriteAll(OutputFile(folder / "out", Appear::kAtOnce).fd(), "half", "out");
  EXPECT_EQ(folder.files(), (Files{{"out", "half"}, {"out.old", "earlier"}}));
}

}  // namespace
}  // namespace kmem
