// Each shortcut for the usual bytes must agree with the general way, on the unusual ones too.
#include <gtest/gtest.h>

#include <cctype>
#include <optional>
#include <random>

#include "kmem/format/bytes.h"
#include "kmem/format/error.h"
#include "kmem/format/kernel_symbols.h"
#include "kmem/format/padded_column.h"

namespace kmem {
namespace {

template <typename Read>
std::vector<uint64_t> NumbersUntilError(Read read) {
  std::vector<uint64_t> numbers;
  EXPECT_THROW(while (true) numbers.push_back(read()), Error);
  return numbers;
}

TEST(PaddedColumn, ReadsWhatAByteCursorReadsAndStopsWhereItDoes) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    std::mt19937_64 random(seed);
    std::string bytes(random() % 40, 0);
    for (char& byte : bytes) {
      byte = static_cast<char>(random() % 128 + (random() % 10 < seed % 10 ? 128 : 0));
    }
    ByteCursor plain(bytes, "it");
    const std::vector<uint64_t> expected = NumbersUntilError([&] { return plain.Varint(); });
    PaddedColumn column("it");
    column.Assign(bytes);
    const char* at = column.begin();
    EXPECT_EQ(NumbersUntilError([&] { return column.Short(at); }), expected) << seed;
    at = column.begin();
    EXPECT_EQ(NumbersUntilError([&] { return column.Long(at); }), expected) << seed;
    at = column.begin();
    EXPECT_EQ(NumbersUntilError([&] { return column.Mixed(at); }), expected) << seed;
  }
}

std::optional<uint64_t> AddressOfOnlySymbol(const std::string& line) {
  try {
    return KernelSymbols::Parse(line + "\n").AddressOf("vfs_read");
  } catch (const Error&) {
    return std::nullopt;
  }
}

TEST(KernelSymbols, OnlyAHexDigitCountsInEachPlaceOfAnAddress) {
  for (size_t place = 2; place < 15; ++place) {
    for (int byte = 0; byte < 256; ++byte) {
      std::string digits = "fedcba9876543210";
      digits[place] = static_cast<char>(byte);
      std::optional<uint64_t> expected;
      if (std::isxdigit(byte) != 0) expected = std::stoull(digits, nullptr, 16);
      if (byte == '\n') continue;  // It makes another line.
      EXPECT_EQ(AddressOfOnlySymbol(digits + " T vfs_read"), expected) << place << " " << byte;
    }
  }
}

}  // namespace
}  // namespace kmem
