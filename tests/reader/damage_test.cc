// Every kind of member, flipped and cut. tests/e2e/test_damage.py does the same to each view.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "kmem/analysis/views/stat.h"
#include "kmem/io/file.h"
#include "kmem/reader/tar_index.h"
#include "kmem/writer/capture_writer.h"
#include "support/capture_builder.h"

namespace kmem {
namespace {

constexpr size_t kBlockBytes = 512;
constexpr uint64_t kDamageChunks = 4;
constexpr uint64_t kEventsPerChunk = 100;

// What a reader got, in the order in which a report asks: the notices come last.
struct Salvage {
  explicit Salvage(const std::string& bytes) {
    Capture capture = OpenCaptureBytes(bytes);
    capture.set_threads(1);
    Replay replay(capture);
    const Report stat = Held(MakeStatReport(replay, {.kinds = Kind::kSlab}));
    callers = RowsText(TableAt(stat, "slab.callers"), {"callsite", "hits", "bytes_requested"});
    std::sort(callers.begin(), callers.end());
    object = capture.ReadObject("ab12", ObjectContent::kFull);
    comm = capture.history().Comm(7, UINT64_MAX);
    snapshots = capture.Snapshots().size();
    described = capture.facts().target.hostname == "board" && capture.page_layout();
    complete = capture.complete();
    notices = NoticeKinds(capture.notices());
    capture.Verify();
    damage = capture.damage();
  }

  std::vector<std::string> callers, notices;
  std::optional<std::string> object, comm;
  size_t snapshots = 0;
  bool described = false;
  bool complete = false;
  std::vector<Damage> damage;
};

class DamageTest : public testing::Test {
 protected:
  // Chunk N has all the allocations of the function siteN, and no others.
  DamageTest() {
    builder_.batch_events = kEventsPerChunk;
    builder_.page_layout = PageLayout{64, "kcore", {{16, 100, 0xffffea0000000400}}};
    builder_.snapshots = {{Snapshot::Phase::kStart, 0, {{"meminfo", "MemTotal: 1024 kB\n"}}}};
    builder_.As(7, "worker");
    for (uint64_t i = 0; i < kDamageChunks * kEventsPerChunk; ++i) {
      builder_.Kmalloc(Site(i / kEventsPerChunk), (random_() | 1) << 8, i % 2 + 1, 8);
    }
    for (char& byte : object_) byte = static_cast<char>(random_());
    UniqueFd fd = MakeTemporaryFile();
    CaptureWriter writer(fd.get(), "test.kmem");
    builder_.SendTo(writer);
    const uint64_t handle = writer.BeginObject(
        {"ab12", "/bin/x", ObjectKind::kUser, ObjectContent::kFull, object_.size()});
    writer.AddObjectPart(handle, object_.substr(0, 700));
    writer.AddObjectPart(handle, object_.substr(700));
    writer.Finish();
    const InputFile file(std::move(fd), "test.kmem");
    bytes_ = file.Read(0, UINT64_MAX);
    members_ = IndexTar(file);
  }

  static std::string Site(uint64_t chunk) { return fmt::format("site{}+0x10", chunk); }

  // Expects exactly what the members give that `is_lost` does not choose.
  template <typename IsLost>
  void ExpectAllBut(const Salvage& got, IsLost is_lost) {
    const auto has = [&](std::string_view kind) {
      return std::none_of(members_.begin(), members_.end(), [&](const TarEntry& member) {
        return member.name.find(kind) != std::string::npos && is_lost(member);
      });
    };
    std::vector<std::string> callers;
    uint64_t chunk = 0;
    for (const TarEntry& member : members_) {
      if (member.name.find("-events") == std::string::npos) continue;
      const std::string site = Site(chunk++);
      if (is_lost(member)) continue;
      callers.push_back((has("-symbols") ? site : fmt::format("{:#x}", builder_.Address(site))) +
                        " 100 150");
    }
    ASSERT_EQ(chunk, kDamageChunks);
    EXPECT_EQ(got.callers, callers);
    EXPECT_EQ(got.object, has("-object") && has("-part") ? std::optional(object_) : std::nullopt);
    EXPECT_EQ(got.comm, has("-history") ? std::optional<std::string>("worker") : std::nullopt);
    EXPECT_EQ(got.snapshots, has("-snapshot") ? 1U : 0U);
    EXPECT_EQ(got.described, has("-end") || (has("-facts") && has("-layout")));
  }

  std::mt19937_64 random_{6};  // NOLINT(cert-msc32-c,cert-msc51-cpp): it must repeat.
  CaptureBuilder builder_;
  std::string object_ = std::string(1500, '\0');
  std::string bytes_;
  std::vector<TarEntry> members_;
};

TEST_F(DamageTest, AThousandFlippedBytesEachCostTheirMemberAloneAndAreNamed) {
  size_t noticed = 0;
  for (size_t flip = 0; flip < 1000; ++flip) {
    // Padding is most of so small a file, and is never read. So aim at headers and content.
    const TarEntry& hit = members_[flip % members_.size()];
    const uint64_t at = random_() % 3 == 0 ? hit.offset - 1 - random_() % kBlockBytes
                                           : hit.offset + random_() % hit.size;
    SCOPED_TRACE(fmt::format("flip {} at byte {}, in {}", flip, at, hit.name));
    std::string bytes = bytes_;
    bytes[at] = static_cast<char>(bytes[at] ^ (1 + random_() % 255));
    std::optional<Salvage> got;
    try {
      got.emplace(bytes);
    } catch (const Error& error) {
      // The mark has no checksum, so a changed digit is another version.
      EXPECT_TRUE(&hit == members_.data() && bytes_[at] == '1') << error.what();
      continue;
    }
    // A few bits of a zstd frame, and of a tar checksum's ending, mean nothing.
    ExpectAllBut(*got, [&](const TarEntry& member) { return !got->complete && &member == &hit; });
    if (got->complete && got->damage.empty()) continue;
    ++noticed;
    if (got->notices == std::vector<std::string>{"cut"}) {
      EXPECT_TRUE(&hit == &members_.back() && at < hit.offset);
      continue;
    }
    ASSERT_EQ(got->damage.size(), 1U);
    if (at >= hit.offset) {
      EXPECT_EQ(got->damage[0].member, hit.name);
    } else {
      EXPECT_EQ(got->damage[0].problem,
                fmt::format("member {} is missing", &hit - members_.data()));
    }
  }
  RecordProperty("noticed", static_cast<int>(noticed));
  EXPECT_GT(noticed, 950U);
}

TEST_F(DamageTest, ACutAtAnyBlockOrInsideOneKeepsEveryWholeMember) {
  const uint64_t whole = members_.back().offset + members_.back().size;
  for (size_t block = 1; block * kBlockBytes <= bytes_.size(); ++block) {
    for (const size_t size : {block * kBlockBytes, block * kBlockBytes + 1 + random_() % 511}) {
      SCOPED_TRACE(fmt::format("cut at byte {}", size));
      const Salvage got(bytes_.substr(0, size));
      ExpectAllBut(got, [&](const TarEntry& member) { return member.offset + member.size > size; });
      EXPECT_EQ(got.complete, size >= whole);
      EXPECT_EQ(std::count(got.notices.begin(), got.notices.end(), "cut"), size < whole ? 1 : 0);
    }
  }
}

TEST_F(DamageTest, ABlockOfZerosCostsOnlyTheMemberThatItWasIn) {
  for (const TarEntry& hit : members_) {
    for (uint64_t at = hit.offset - kBlockBytes; at < hit.offset + hit.size; at += kBlockBytes) {
      SCOPED_TRACE(fmt::format("zeros at byte {}, in {}", at, hit.name));
      const Salvage got(std::string(bytes_).replace(at, kBlockBytes, kBlockBytes, '\0'));
      ExpectAllBut(got, [&](const TarEntry& member) { return &member == &hit; });
      EXPECT_FALSE(got.complete);
    }
  }
}

}  // namespace
}  // namespace kmem
