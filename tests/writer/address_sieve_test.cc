#include "kmem/writer/live/scan/address_sieve.h"

#include <gtest/gtest.h>

#include <vector>

namespace kmem {
namespace {

TEST(AddressSieve, FindsAPointerAtEveryPlaceInEveryLength) {
  constexpr uint64_t kObject = 0xffff888012345f80;
  AddressSieve sieve(uint64_t{1} << 30);
  sieve.Add(kObject, 256);  // It reaches into the next frame.
  for (size_t length = 1; length <= 35; ++length) {
    for (size_t place = 0; place < length; ++place) {
      std::vector<uint64_t> words(length, kObject + 0x10000);
      EXPECT_FALSE(sieve.MayHoldAny(words));
      words[place] = kObject + 255;
      words.back() = kObject;
      EXPECT_TRUE(sieve.MayHoldAny(words));
      std::vector<size_t> found;
      sieve.Sift(words, [&](const uint64_t& word) { found.push_back(&word - words.data()); });
      std::vector<size_t> planted = {place};
      if (place != length - 1) planted.push_back(length - 1);
      EXPECT_EQ(found, planted);
    }
  }
}

}  // namespace
}  // namespace kmem
