// What the recorder reads of the kernel before it starts, from made-up files. tests/guest has the
// same against real kernels.
#include <elf.h>
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstring>

#include "kmem/format/bytes.h"
#include "kmem/io/file.h"
#include "kmem/io/input_file.h"
#include "kmem/writer/live/kernel/btf.h"
#include "kmem/writer/live/kernel/kcore.h"
#include "kmem/writer/live/kernel/page_layout_probe.h"
#include "kmem/writer/live/kernel/page_pair_probe.h"
#include "kmem/writer/live/kernel/ram_zones.h"

namespace kmem {
namespace {

class ProbedFile {
 public:
  explicit ProbedFile(std::string_view bytes) : file_(InputFile::FromBytes(bytes, "made up")) {}
  std::string path() const { return fmt::format("/proc/self/fd/{}", file_.fd()); }

 private:
  InputFile file_;
};

std::string ProbedWords(std::initializer_list<uint32_t> words, ByteOrder order = kHostByteOrder) {
  std::string bytes;
  for (const uint32_t word : words) {
    for (int i = 0; i < 4; ++i) {
      bytes += static_cast<char>(word >> (order == ByteOrder::kBig ? 24 - 8 * i : 8 * i));
    }
  }
  return bytes;
}

std::string MadeUpBtf(ByteOrder order) {
  const std::string strings("\0page\0___GFP_DMA_BIT\0PG_lru\0__GFP_WIDE\0", 39);
  const std::string types = ProbedWords({1, 7U << 24,      0,                 // struct page;
                                         0, 1U << 24,      4,  32,            // int
                                         1, 4U << 24 | 1,  56, 21, 2, 0,      // struct page {...}
                                         0, 6U << 24 | 2,  4,  6,  3, 21, 4,  // enum
                                         0, 19U << 24 | 1, 8,  28, 0, 1},     // A 64-bit enum.
                                        order);
  const auto size = static_cast<uint32_t>(types.size());
  const std::string magic(order == ByteOrder::kBig ? "\xeb\x9f\x01" : "\x9f\xeb\x01", 4);
  return magic + ProbedWords({24, 0, size, size, 39}, order) + types + strings;
}

TEST(Btf, GivesPageSizeAndGfpEnumeratorsInEitherByteOrder) {
  for (const ByteOrder order : {ByteOrder::kLittle, ByteOrder::kBig}) {
    const KernelTypes types = ReadKernelTypes(ProbedFile(MadeUpBtf(order)).path());
    EXPECT_EQ(types.struct_page_size, 56U);
    EXPECT_EQ(types.enumerators, (decltype(types.enumerators){{"___GFP_DMA_BIT", 3},
                                                              {"__GFP_WIDE", uint64_t{1} << 32}}));
  }
}

// As Linux 7.2 defines it: a header of 32 bytes, 24 bits of members, and 7 bits of kind.
TEST(Btf, FollowsWideCountsAndSkipsNewKindsByTheLayoutSection) {
  constexpr uint32_t kMany = 0x10001;
  constexpr uint32_t kNewKind = 36;  // Its low five bits are those of a struct.
  for (const ByteOrder order : {ByteOrder::kLittle, ByteOrder::kBig}) {
    const std::string strings("\0page\0GFP_LAST\0GFP_MINUS\0", 25);
    const std::string types =
        ProbedWords({0, 15U << 24 | kMany, 0}, order) + std::string(size_t{12} * kMany, '\xff') +
        ProbedWords({1, kNewKind << 24 | 2, 999}, order) + std::string(4 + 2 * 8, '\xff') +
        ProbedWords({0, 6U << 24 | kMany, 4}, order) + std::string(size_t{8} * (kMany - 1), '\0') +
        ProbedWords({6, 7}, order) +
        ProbedWords({0, 1U << 31 | 6U << 24 | 1, 4, 15, 0xffffffff, 1, 4U << 24, 64}, order);
    const std::string layout =
        std::string(size_t{4} * kNewKind, '\0') + std::string("\4\x08\0\0", 4);
    const auto types_size = static_cast<uint32_t>(types.size());
    const auto layout_size = static_cast<uint32_t>(layout.size());
    std::string btf(order == ByteOrder::kBig ? "\xeb\x9f\x01" : "\x9f\xeb\x01", 4);
    btf += ProbedWords({32, 0, types_size, types_size + layout_size, 25, types_size, layout_size},
                       order);
    btf.append(types).append(layout).append(strings);
    const KernelTypes read = ReadKernelTypes(ProbedFile(btf).path());
    EXPECT_EQ(read.struct_page_size, 64U);
    EXPECT_EQ(read.enumerators,
              (decltype(read.enumerators){{"GFP_LAST", 7}, {"GFP_MINUS", UINT64_MAX}}));
  }
}

TEST(Btf, CutOrMissingFileGivesNothing) {
  const std::string btf = MadeUpBtf(kHostByteOrder);
  for (size_t size = 0; size < btf.size(); ++size) {
    EXPECT_FALSE(ReadKernelTypes(ProbedFile(btf.substr(0, size)).path()).struct_page_size) << size;
  }
  EXPECT_FALSE(ReadKernelTypes("/no/such/file").struct_page_size);
}

TEST(RamSpan, ReachesFromTheFirstZoneToTheLast) {
  EXPECT_EQ(
      ParseRamSpan("Node 0, zone DMA\n spanned 196608\n present 196000\n start_pfn: 262144\n"
                   "Node 0, zone Normal\n spanned 0\n present 0\n start_pfn: 0\n"
                   "Node 0, zone HighMem\n spanned 65536\n present 600\n start_pfn: 458752\n"),
      (RamSpan{262144, 524288, 196600}));
  EXPECT_EQ(ParseRamSpan(""), std::nullopt);
}

TEST(RamSpan, CutsAndJoinsRanges) {
  PageLayout layout{
      32, "", {{0, 16, 0x1000}, {16, 16, 0x1200}, {32, 16, 0x9000}, {64, 16, 0xa000}}};
  FitLayoutToRam(layout, {4, 40, 36});
  EXPECT_EQ(layout.ranges, (std::vector<PageRange>{{4, 28, 0x1080}, {32, 8, 0x9000}}));
}

TEST(PageArrayOfFormat, ReadsTheKernelsArithmetic) {
  const auto of = [](const std::string& expression) {
    return PageArrayOfFormat("\tfield:struct page * page;\nprint fmt: \"page=%p\", " + expression);
  };
  EXPECT_EQ(of("(mem_map + ((REC->pfn) - (__pv_phys_pfn_offset)))"), PageArray::kSingle);
  EXPECT_EQ(of("(((struct page *)(0xffffea0000000000UL)) + (REC->pfn))"), PageArray::kSingle);
  EXPECT_EQ(of("({ __section_mem_map_addr(__sec) + __pfn; })"), PageArray::kSectioned);
  EXPECT_EQ(of("({ node_data[__nid]->node_mem_map + __pfn; })"), PageArray::kSectioned);
  EXPECT_EQ(of("pfn_to_page(REC->pfn)"), PageArray::kUnknown);
}

// The kcore of a 32-bit kernel that shows `memory` at 0xc0000000.
std::string MadeUpKcore(std::string vmcoreinfo, const std::string& memory) {
  vmcoreinfo.resize((vmcoreinfo.size() + 3) / 4 * 4, '\n');
  const std::string note = ProbedWords({11, static_cast<uint32_t>(vmcoreinfo.size()), 0}) +
                           "VMCOREINFO" + std::string(2, 0) + vmcoreinfo;
  const auto note_size = static_cast<uint32_t>(note.size());
  const auto size = static_cast<uint32_t>(memory.size());
  Elf32_Ehdr header{};
  std::memcpy(header.e_ident, ELFMAG, SELFMAG);
  header.e_ident[EI_CLASS] = ELFCLASS32;
  header.e_phoff = sizeof header;
  header.e_phnum = 2;
  constexpr uint32_t kNoteAt = sizeof header + 2 * sizeof(Elf32_Phdr);
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) +
         ProbedWords({PT_NOTE, kNoteAt, 0, 0, note_size, 0, 0, 0}) +
         ProbedWords({PT_LOAD, kNoteAt + note_size, 0xc0000000, 0, size, size, 0, 0}) + note +
         memory;
}

std::vector<PageLayout> CandidatesOfKcore(const std::string& core, const RamSpan& ram) {
  return KcoreLayoutCandidates(Kcore(ProbedFile(core).path()), {}, {ram, 4096, 32});
}

constexpr const char* kMadeUpSectionNote =
    "SYMBOL(mem_section)=c0000000\nLENGTH(mem_section)=4\nSIZE(mem_section)=8\n"
    "OFFSET(mem_section.section_mem_map)=0\n";

// Sections of 256 MiB, of which 1 and 3 are there. An entry holds its array less its first pfn.
std::string MadeUpSections() {
  return ProbedWords(
      {0, 0, (0xc1000000 - 0x10000 * 32) | 7, 0, 0, 0, (0xc0800000 - 0x30000 * 32) | 7, 0});
}

TEST(Kcore, ReadsEverySectionAndInfersTheirSize) {
  std::string two_levels = ProbedWords({0xc0000010, 0, 0, 0}) + MadeUpSections();
  two_levels.resize(16 + 4096);
  for (const std::string& memory : {MadeUpSections(), two_levels}) {
    EXPECT_EQ(CandidatesOfKcore(MadeUpKcore(kMadeUpSectionNote, memory), {0x10000, 0x38000, 0}),
              (std::vector<PageLayout>{
                  {32, "kcore", {{0x10000, 0x10000, 0xc1000000}, {0x30000, 0x8000, 0xc0800000}}}}));
  }
}

TEST(Kcore, OffersEachFirstPfnOfAFlatArray) {
  const std::string core = MadeUpKcore("SYMBOL(mem_map)=c0000000\n", ProbedWords({0xd0000000}));
  EXPECT_EQ(CandidatesOfKcore(core, {0x40200, 0x50000, 0}),
            (std::vector<PageLayout>{{32, "kcore", {{0x40200, 0xfe00, 0xd0000000}}},
                                     {32, "kcore", {{0x40200, 0xfe00, 0xd0004000}}},
                                     {32, "kcore", {{0x40200, 0xfe00, 0xd0804000}}}}));
}

TEST(Kcore, MissingFileNamesTheOption) {
  try {
    const Kcore kcore("/no/such/kcore");
    FAIL();
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("CONFIG_PROC_KCORE"), std::string::npos);
  }
}

TEST(PageLayoutProbe, TreeWithoutInstancesGivesANoticeAndNoError) {
  const PageLayoutFinding finding =
      ProbePageLayout(Tracefs::At("/proc/self"), {}, PageLayoutWay::kTraceText);
  EXPECT_FALSE(finding.layout);
  EXPECT_EQ(finding.failures.size(), 1U);
  EXPECT_EQ(finding.notice.value_or(Notice{}).kind, "page_layout_unknown");
  EXPECT_THROW(ParsePageLayoutWay("guess"), UsageError);
}

}  // namespace
}  // namespace kmem
