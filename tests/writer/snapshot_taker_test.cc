#include "kmem/writer/live/census/snapshot_taker.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "io/scratch_folder.h"

namespace kmem {
namespace {

// A made-up /proc, /sys and /dev.
class SnapshotTakerTest : public testing::Test {
 protected:
  void Put(const std::string& path, std::string_view text) {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path, std::ios::app) << text;
  }
  void Link(const std::string& name, const std::string& target) {
    std::filesystem::create_symlink(target, root_ + "/sys/kernel/slab/" + name);
  }
  void PutFlags(const std::vector<uint64_t>& flags) {
    Put("/proc/kpageflags", {reinterpret_cast<const char*>(flags.data()), 8 * flags.size()});
  }
  void Take(SnapshotDepth depth = SnapshotDepth::kWhole) {
    snapshot_ = taker_.Take(Snapshot::Phase::kSeries, 0, depth);
  }
  std::string File(std::string_view name) const {
    const std::string* text = snapshot_.Find(name);
    return text != nullptr ? *text : "(none)";
  }
  bool Misses(const std::string& name_and_reason) const {
    return ("\n" + File("missing")).find("\n" + name_and_reason + " ") != std::string::npos;
  }

  ScratchFolder folder_;
  std::string root_ = folder_ / "root";
  SnapshotTaker taker_{root_};
  Snapshot snapshot_;
};

TEST_F(SnapshotTakerTest, WhatTheKernelLacksIsListedAndIsNoNotice) {
  Put("/proc/meminfo", "MemTotal: 4 kB\n");
  Take();
  EXPECT_EQ(File("meminfo"), "MemTotal: 4 kB\n");
  for (const char* name : {"slabinfo", "kpageflags", "kernel_log", "cgroup_v2", "dma_buffers"}) {
    EXPECT_EQ(File(name), "(none)");
    EXPECT_TRUE(Misses(name + std::string(" absent"))) << name;
  }
  EXPECT_EQ(NoticeOfMissingFiles(snapshot_), std::nullopt);

  Put("/proc/vmstat/a-folder", "");
  Take();
  EXPECT_EQ(NoticeOfMissingFiles(snapshot_).value().message,
            "vmstat is incomplete: /proc/vmstat: Is a directory");
}

TEST_F(SnapshotTakerTest, AliasesStartWithTheNameThatSlabinfoShows) {
  Put("/proc/slabinfo", "slabinfo - version: 2.1\nzeta 1\nalone 1\ndentry 1\n");
  Put("/sys/kernel/slab/:0000064/reclaim_account", "0\n");
  Put("/sys/kernel/slab/:0000128/reclaim_account", "0\n");
  Put("/sys/kernel/slab/dentry/reclaim_account", "1\n");
  for (const char* name : {"alpha", "zeta", "beta"}) Link(name, ":0000064");
  Link("alone", ":0000128");
  Take();
  EXPECT_EQ(File("slab_aliases"), "zeta alpha beta\n");
  EXPECT_EQ(File("slab_reclaimable"), "alone 0\nalpha 0\nbeta 0\ndentry 1\nzeta 0\n");
}

TEST_F(SnapshotTakerTest, FramesOfZonesCountOnceAndTailsAsTheirHeads) {
  constexpr uint64_t kHead = 1 << 15;
  constexpr uint64_t kTail = 1 << 16;
  constexpr uint64_t kDirty = 1 << 4;
  const auto zone = [](int first, int spanned, int present) {
    return "Node 0, zone Normal\n spanned " + std::to_string(spanned) + "\n present " +
           std::to_string(present) + "\n start_pfn: " + std::to_string(first) + "\n";
  };
  // Two nodes interleave, a hole follows, and the last zone is a device's.
  Put("/proc/zoneinfo", zone(1, 7, 5) + zone(4, 6, 4) + zone(11, 2, 2) + zone(13, 100, 0));
  PutFlags({0x80, 0, 0, 0x20 | kDirty, 0x20 | kHead, kTail, kTail, kTail, kHead, kTail, 0x80, 0x400,
            uint64_t{1} << 32});
  Take();
  EXPECT_EQ(File("kpageflags"),
            "0x0 0 2\n0x0 1 2\n0x20 0 1\n0x20 2 4\n0x400 0 1\n0x100000000 0 1\n");

  Take(SnapshotDepth::kCheap);
  EXPECT_TRUE(Misses("kpageflags skipped"));
  Put("/proc/zoneinfo", zone(1000, 1 << 25, 1));
  Take(SnapshotDepth::kQuick);
  EXPECT_TRUE(Misses("kpageflags skipped"));
  Take();
  EXPECT_TRUE(Misses("kpageflags failed"));
  EXPECT_EQ(File("kpageflags"), "(none)");
}

TEST_F(SnapshotTakerTest, Version2CountsItsOwnDyingCgroups) {
  Put("/proc/self/mountinfo",
      "8 1 0:9 /a /mnt rw - cgroup2 none rw\n9 1 0:9 / /cg rw shared:4 - cgroup2 none rw\n");
  Put("/cg/cgroup.stat", "nr_dying_descendants 7\n");
  Put("/cg/a b/memory.stat", "kernel 4096\n");
  Put("/cg/a b/memory.max", "max\n");
  Put("/cg/a b/no-counters/cgroup.stat", "nr_dying_descendants 0\n");
  Take();
  EXPECT_EQ(File("cgroup_v2"), "/\nnr_dying_descendants 7\n/a b\nkernel 4096\nmemory.max max\n");
  EXPECT_EQ(File("dying_cgroups"), "7\n");

  Put("/cg/cgroup.stat", "nr_dying_subsys_memory 5\n");
  Take();
  EXPECT_EQ(File("dying_cgroups"), "5\n");

  Put("/cg/cgroup.type", "domain\n");  // It is a container's, and not the root.
  Take();
  EXPECT_EQ(File("dying_cgroups"), "(none)");
}

TEST_F(SnapshotTakerTest, InVersion1TheDyingAreThoseWithNoFolder) {
  Put("/proc/self/mountinfo",
      "7 1 0:7 / /cpu rw - cgroup none rw,cpu\n8 1 0:8 / /m rw - cgroup none rw,memory\n"
      "9 1 0:9 / /unified rw - cgroup2 none rw\n");
  Put("/proc/cgroups", "cpu\t2\t1\t1\nmemory\t3\t12\t1\n");
  Put("/m/memory.stat", "rss 1\n");
  Put("/m/a/memory.stat", "rss 2\n");
  Put("/m/a/memory.kmem.usage_in_bytes", "8192\n");
  Take();
  EXPECT_EQ(File("cgroup_v1"), "/\nrss 1\n/a\nrss 2\nmemory.kmem.usage_in_bytes 8192\n");
  EXPECT_EQ(File("dying_cgroups"), "(none)");
  Put("/m/release_agent", "\n");
  Take();
  EXPECT_EQ(File("dying_cgroups"), "10\n");
}

TEST_F(SnapshotTakerTest, DmaBuffersAreSummedByExporter) {
  Put("/sys/kernel/dmabuf/buffers/1/size", "4096\n");
  Put("/sys/kernel/dmabuf/buffers/1/exporter_name", "system\n");
  Take();
  EXPECT_EQ(File("dma_buffers"), "4096 1 system\n");
  Put("/sys/kernel/debug/dma_buf/bufinfo",
      "\nDma-buf Objects:\nsize\tflags\tmode\tcount\texp_name\tino\tname\n"
      "00008192\t00000002\t00080007\t00000001\tdrm\t00000005\t<none>\n\tAttached Devices:\n"
      "Total 0 devices attached\n\n00004096\t00000002\t00080007\t00000001\tdrm\t00000006\t\n");
  Take();
  EXPECT_EQ(File("dma_buffers"), "12288 2 drm\n");
}

TEST_F(SnapshotTakerTest, OnlyReportsOfTheLogAreKeptAndEachLineOnce) {
  Put("/dev/kmsg",
      "6,1,1000000,-;private\n"
      "12,2,1000001,-;a program says: x invoked oom-killer: no\n"
      "4,3,2000000,-;dd invoked oom-killer: order=0\n"
      "4,4,2000001,-,caller=T1;active_anon:1\\x0a free:2\n SUBSYSTEM=private\n");
  Take();
  EXPECT_EQ(File("kernel_log"),
            "[    2.000000] dd invoked oom-killer: order=0\n[    2.000001] active_anon:1\n"
            "[    2.000001]  free:2\n");
  Put("/dev/kmsg",
      "6,5,2000002,-;[   7] 0 7 dd\n3,6,2000003,-;Out of memory: Killed process 7 (dd)\n"
      "6,7,2000004,-;private\n"
      "4,8,3000000,-;a: page allocation failure: order:4\n"
      "4,9,3000001,-;b: page allocation failure: order:3\n4,10,3000002,-;5 pages reserved\n"
      "4,11,3000003,-;Mem-Info:\n4,12,3000004,-;5 pages reserved\n"
      "4,13,3000005,-;0 pages hwpoisoned\n6,14,3000006,-;private\n"
      "4,15,4000000,-;c: page allocation failure: order:2\n6,16,7000000,-;private\n");
  Take();
  EXPECT_EQ(File("kernel_log"),
            "[    2.000002] [   7] 0 7 dd\n[    2.000003] Out of memory: Killed process 7 (dd)\n"
            "[    3.000000] a: page allocation failure: order:4\n"
            "[    3.000001] b: page allocation failure: order:3\n[    3.000002] 5 pages reserved\n"
            "[    3.000003] Mem-Info:\n[    3.000004] 5 pages reserved\n"
            "[    3.000005] 0 pages hwpoisoned\n"
            "[    4.000000] c: page allocation failure: order:2\n");
  Take();
  EXPECT_EQ(File("kernel_log"), "");
}

}  // namespace
}  // namespace kmem
