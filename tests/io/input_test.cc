#include "kmem/io/input.h"

#include <gtest/gtest.h>

#include "kmem/format/compression.h"
#include "kmem/io/text_encoding.h"
#include "scratch_folder.h"

namespace kmem {
namespace {

using namespace std::string_literals;

// "kfree\n" as gzip stores it at level 0: a header, one stored block, the CRC and the size.
std::string GzippedLine() {
  return "\x1f\x8b\x08\0\0\0\0\0\0\x03\x01\x06\0\xf9\xff"
         "kfree\n\xf7\xcb\xf6\xb2\x06\0\0\0"s;
}

std::string InZstd(std::string_view bytes) { return Compressor().Compress({&bytes, 1}, 1); }

Input Unpacked(std::string_view bytes) { return Unpack(InputFile::FromBytes(bytes, "in")); }

std::string ContentOf(const Input& input) { return input.file.Read(0, UINT64_MAX); }

TEST(InputFile, ReadsStopAtTheEnd) {
  const InputFile file = InputFile::FromBytes("abcdef", "in");
  EXPECT_EQ(file.Read(4, UINT64_MAX), "ef");
  EXPECT_EQ(file.Read(6, 1), "");
  EXPECT_EQ(file.Read(UINT64_MAX, UINT64_MAX), "");
}

TEST(Unpack, JoinsConcatenatedStreams) {
  EXPECT_EQ(ContentOf(Unpacked(GzippedLine() + GzippedLine())), "kfree\nkfree\n");
  EXPECT_EQ(ContentOf(Unpacked(InZstd("a") + InZstd("b"))), "ab");
}

TEST(Unpack, TakesTwoLayersAndNamesWhatItCannotTake) {
  EXPECT_EQ(ContentOf(Unpacked(InZstd(GzippedLine()))), "kfree\n");
  EXPECT_EQ(ErrorOf([] { Unpacked("BZh91AY&SY"); }), "in: is packed with bzip2; unpack it first");
}

TEST(Unpack, NoChangedOrMissingByteOfAGzipFilePassesInSilence) {
  const auto noticed = [](const std::string& bytes) {
    try {
      return Unpacked(bytes).damage.has_value();
    } catch (const Error&) {
      return true;
    }
  };
  const std::string whole = GzippedLine();
  EXPECT_FALSE(noticed(whole));
  constexpr size_t kHeaderBytes = 10;
  for (size_t at = kHeaderBytes; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    EXPECT_TRUE(noticed(changed)) << at;
    EXPECT_TRUE(noticed(whole.substr(0, at))) << at;
  }
}

TEST(Unpack, ACutFileGivesItsStartAndANotice) {
  const Input input = Unpacked(GzippedLine().substr(0, 18));
  EXPECT_EQ(ContentOf(input), "kfr");
  EXPECT_EQ(input.damage.value().kind, "input_damaged");
}

TEST(OpenInput, NamesWhatIsNoFile) {
  const ScratchFolder folder;
  EXPECT_EQ(ErrorOf([&] { OpenInput(folder / ""); }), folder / ": is a directory; name a file");
  EXPECT_EQ(ErrorOf([&] { OpenInput(folder / "x"); }),
            folder / "x: No such file or directory; check the path");
}

TEST(OpenInput, ADeviceWithNoEndIsEmpty) { EXPECT_EQ(OpenInput("/dev/zero").file.size(), 0U); }

TEST(ReadTextInput, RefusesADamagedFileAsAWhole) {
  const ScratchFolder folder;
  folder.Put("cut.gz", GzippedLine().substr(0, 18));
  EXPECT_THROW(ReadTextInput(folder / "cut.gz"), Error);
}

std::string ReadAsUtf8(std::string_view bytes) {
  return AsUtf8(InputFile::FromBytes(bytes, "text")).Read(0, UINT64_MAX);
}

TEST(AsUtf8, ReadsUtf16InEitherByteOrder) {
  const std::string expected = "\ufeffa\u00e9\u20ac\U0001f427";
  EXPECT_EQ(ReadAsUtf8("\xff\xfe\x61\0\xe9\0\xac\x20\x3d\xd8\x27\xdc"s), expected);
  EXPECT_EQ(ReadAsUtf8("\xfe\xff\0a\0\xe9\x20\xac\xd8\x3d\xdc\x27"s), expected);
  EXPECT_EQ(ReadAsUtf8(expected), expected);
}

TEST(AsUtf8, KeepsPairsWholeInALongFileAndDropsACutOne) {
  std::string bytes = "\xff\xfe";
  std::string expected = "\ufeff";
  for (int i = 0; i < 40'000; ++i) {
    bytes += "\x3d\xd8\x27\xdc";
    expected += "\U0001f427";
  }
  EXPECT_EQ(ReadAsUtf8(bytes + "\x3d\xd8"), expected);
}

}  // namespace
}  // namespace kmem
