#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "kmem/writer/live/backlog.h"
#include "kmem/writer/live/event_selection.h"
#include "kmem/writer/live/kernel/cpu_watch.h"
#include "kmem/writer/live/kernel/module_watcher.h"
#include "kmem/writer/live/kernel/proc_scan.h"
#include "kmem/writer/live/kernel/target_facts.h"
#include "kmem/writer/live/memory_budget.h"
#include "kmem/writer/live/recording_plan.h"
#include "kmem/writer/live/task_scope.h"

namespace kmem {
namespace {

// A directory that stands for a machine's /proc, /sys and tracefs.
class FakeMachineTest : public testing::Test {
 protected:
  using Names = std::vector<std::string>;

  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override {
    for (auto path = made_.rbegin(); path != made_.rend(); ++path) std::remove(path->c_str());
    std::remove(root_.c_str());
  }

  void Put(const std::string& path, const std::string& text) {
    for (size_t slash = 0; (slash = path.find('/', slash + 1)) != std::string::npos;) {
      made_.push_back(root_ + "/" + path.substr(0, slash));
      mkdir(made_.back().c_str(), 0700);
    }
    made_.push_back(root_ + "/" + path);
    FILE* file = std::fopen(made_.back().c_str(), "w");
    ASSERT_NE(file, nullptr);
    std::fwrite(text.data(), 1, text.size(), file);
    std::fclose(file);
  }

  void PutEvents(const Names& names, const Names& fields) {
    std::string format = "format:\n";
    for (const std::string& field : fields) {
      format += fmt::format("\tfield:unsigned long {};\toffset:8;\tsize:8;\tsigned:0;\n", field);
    }
    for (const std::string& name : names) Put("events/kmem/" + name + "/format", format);
  }

  void PutModernEvents() {
    PutEvents({"kmalloc", "kmem_cache_alloc"}, {"ptr", "bytes_req"});
    PutEvents({"kfree", "kmem_cache_free"}, {"ptr", "name"});
    PutEvents({"mm_page_alloc", "mm_page_free", "mm_page_free_batched"}, {"pfn", "order"});
  }

  Names Selected(const RecordOptions& options, bool (*wanted)(const PlannedEvent&) = nullptr) {
    Names names;
    for (const PlannedEvent& event : SelectEvents(Tracefs::At(root_), options)) {
      if (wanted == nullptr || wanted(event)) names.push_back(event.name);
    }
    return names;
  }
  static bool Filtered(const PlannedEvent& event) { return !event.filter.empty(); }
  static bool Stacked(const PlannedEvent& event) { return event.stack; }

  std::string root_ = testing::TempDir() + "machineXXXXXX";
  Names made_;
};

TEST_F(FakeMachineTest, TakesTheNodeEventsOnlyWhereTheyExist) {
  PutModernEvents();
  EXPECT_EQ(Selected({.slab = true}),
            (Names{"kmalloc", "kmem_cache_alloc", "kfree", "kmem_cache_free"}));
  PutEvents({"kmalloc_node", "kmem_cache_alloc_node"}, {"ptr", "node"});
  EXPECT_EQ(Selected({.slab = true}), (Names{"kmalloc", "kmem_cache_alloc", "kmalloc_node",
                                             "kmem_cache_alloc_node", "kfree", "kmem_cache_free"}));
}

TEST_F(FakeMachineTest, TakesPageFreesUnderTheirOldName) {
  PutEvents({"mm_page_alloc", "mm_page_free_direct", "mm_pagevec_free"}, {"page"});
  EXPECT_EQ(Selected({.page = true}), (Names{"mm_page_alloc", "mm_page_free_direct"}));
  EXPECT_THROW(Selected({.slab = true}), Error);
}

TEST_F(FakeMachineTest, AnEventThatIsNamedTwiceIsTakenOnce) {
  PutModernEvents();
  EXPECT_EQ(Selected({.page = true, .events = {"kmem:mm_page_*"}}),
            (Names{"mm_page_alloc", "mm_page_free", "mm_page_free_batched"}));
  EXPECT_THROW(Selected({.events = {"kmem:nothing"}}), UsageError);
  EXPECT_THROW(Selected({.events = {"kmalloc"}}), UsageError);
}

TEST_F(FakeMachineTest, FiltersFitByFieldsAndSpareTheFrees) {
  PutModernEvents();
  EXPECT_EQ(Selected({.filter = "ptr != 0"}, Filtered), (Names{"kmalloc", "kmem_cache_alloc"}));
  EXPECT_EQ(Selected({.filter = "order > 0 && comm ~ 'a*'"}, Filtered), Names{"mm_page_alloc"});
  EXPECT_THROW(Selected({.filter = "order > 0 && bytes_req > 8"}), UsageError);
  EXPECT_THROW(Selected({.filter = "name == dentry"}), UsageError);
}

TEST_F(FakeMachineTest, FreesNeverTakeStacks) {
  PutModernEvents();
  EXPECT_EQ(Selected({}, Stacked), Names{"mm_page_alloc"});
  EXPECT_EQ(Selected({.stacks = RecordOptions::Stacks::kAll}, Stacked),
            (Names{"kmalloc", "kmem_cache_alloc", "mm_page_alloc"}));
  EXPECT_EQ(Selected({.stacks = RecordOptions::Stacks::kNone}, Stacked), Names{});
}

TEST_F(FakeMachineTest, PlansExactlyTheOnlineCpus) {
  PutModernEvents();
  Put("sys/devices/system/cpu/online", "0,2-3\n");
  Put("sys/devices/system/node/online", "0,2\n");
  Put("sys/devices/system/node/node0/cpulist", "0\n");
  Put("sys/devices/system/node/node2/cpulist", "2-3\n");
  const Target target = ReadTarget(root_);
  EXPECT_EQ(target.nodes, (std::vector<NumaNode>{{0, {0}}, {2, {2, 3}}}));
  const Tracefs tracefs = Tracefs::At(root_);
  EXPECT_EQ(MakeRecordingPlan(tracefs, {.system_wide = true}, {}, target.cpus).cpus,
            (std::vector<uint32_t>{0, 2, 3}));
  EXPECT_THROW(MakeRecordingPlan(tracefs, {.cpus = {1}}, {}, target.cpus), UsageError);
}

TEST_F(FakeMachineTest, LearnsTheCpusWithoutSysfs) {
  Put("proc/stat", "cpu  1 2\ncpu0 1 1\ncpu2 0 1\nintr 5\n");
  EXPECT_EQ(ReadOnlineCpus(root_), (std::vector<uint32_t>{0, 2}));
  EXPECT_TRUE(ReadTarget(root_).nodes.empty());
}

TEST_F(FakeMachineTest, SeesThatACpuHasRunAlthoughItIsOfflineAgain) {
  Put("sys/devices/system/cpu/online", "0\n");
  Put("proc/softirqs", "   CPU0  CPU1  CPU4\n HI: 0 0 0\n TIMER: 10 7 0\n");
  const CpuWatch watch(root_);
  Put("proc/softirqs", "   CPU0  CPU1  CPU4\n HI: 0 0 0\n TIMER: 20 7 1\n");
  EXPECT_EQ(watch.Online(), std::vector<uint32_t>{0});
  EXPECT_EQ(watch.HaveRun(), (std::vector<uint32_t>{0, 4}));
  EXPECT_EQ(watch.HaveRunSinceBoot(), (std::vector<uint32_t>{0, 1}));
}

TEST_F(FakeMachineTest, KernelBuffersHaveOnlyLowMemory) {
  // Half of the reclaimable slab is not counted.
  const std::string common = "MemFree: 3000 kB\nActive(file): 100 kB\nSReclaimable: 20 kB\n";
  EXPECT_EQ(MemoryBudget::Read(root_).available_bytes, std::nullopt);
  Put("proc/meminfo", common);
  EXPECT_EQ(MemoryBudget::Read(root_).available_bytes, 3110U << 10);
  Put("proc/meminfo", common + "MemAvailable: 2900 kB\n");
  EXPECT_EQ(MemoryBudget::Read(root_).available_bytes, 2890U << 10);
  Put("proc/meminfo",
      common + "MemAvailable: 2900 kB\nHighTotal: 3000 kB\nHighFree: 2500 kB\nLowFree: 500 kB\n");
  EXPECT_EQ(MemoryBudget::Read(root_).available_bytes, 510U << 10);
}

TEST_F(FakeMachineTest, TheTightestCgroupAboveTheRecorderCounts) {
  Put("proc/self/cgroup", "0::/a/b:c\n");
  Put("sys/fs/cgroup/a/b:c/memory.max", "max\n");
  EXPECT_FALSE(MemoryBudget::Read(root_).shortage());
  Put("sys/fs/cgroup/a/memory.max", "9000\n");
  Put("sys/fs/cgroup/a/memory.current", "8000\n");
  Put("sys/fs/cgroup/a/memory.stat", "anon 7500\ninactive_file 300\nactive_file 200\n");
  EXPECT_EQ(MemoryBudget::Read(root_).cgroup_bytes, 1500U);
  EXPECT_TRUE(MemoryBudget::Read(root_).shortage());

  Put("proc/self/cgroup", "4:memory:/not/shown\n0::/\n");
  Put("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
  EXPECT_EQ(MemoryBudget::Read(root_).cgroup_bytes, 700U);
}

TEST(MemoryBudgetTest, RefusesByAllCpusAndPerfsRoundingAndNamesASizeThatFits) {
  const MemoryBudget budget{.available_bytes = 424 << 20};  // 300 MiB can be spared.
  RecordingPlan plan{.online_cpus = {0, 1}, .cpus = {0, 1}, .buffer_bytes = 130 << 20};
  EXPECT_EQ(TraceBufferBytes(plan, budget), 130U << 20);
  try {
    PerfBufferBytes(plan, budget);
    ADD_FAILURE() << "twice 256 MiB was granted";
  } catch (const BufferRefusal& refusal) {
    EXPECT_TRUE(std::string_view(refusal.what()).ends_with("; -m 128M fits")) << refusal.what();
  }
  plan.cpus = {0};
  EXPECT_EQ(PerfBufferBytes(plan, budget), 256U << 20);
  plan.buffer_bytes = UINT64_MAX;
  EXPECT_THROW(TraceBufferBytes(plan, budget), BufferRefusal);
}

TEST(MemoryBudgetTest, TheDefaultShrinksToWhatIsLeft) {
  const RecordingPlan plan{.online_cpus = {0, 1}, .cpus = {0, 1}};
  EXPECT_EQ(PerfBufferBytes(plan, {.available_bytes = 28 << 20}), 1U << 20);
  EXPECT_EQ(TraceBufferBytes(plan, {.available_bytes = 28 << 20}), 1U << 20);
  EXPECT_THROW(TraceBufferBytes(plan, {.available_bytes = 1 << 20}), Error);
  EXPECT_EQ(PerfBufferBytes(plan, {.available_bytes = 1 << 20}), kSmallestDefaultBuffer);
}

TEST_F(FakeMachineTest, ReadsMigrateTypesInTheKernelsOrder) {
  Put("sys/devices/system/cpu/online", "0\n");
  Put("proc/pagetypeinfo",
      "Page block order: 9\nPages per block:  512\n\n"
      "Number of blocks type     Unmovable      Movable  Reclaimable   HighAtomic   CMA \n"
      "Node 0, zone      DMA            1            7            0            0     0 \n");
  const Target target = ReadTarget(root_);
  EXPECT_EQ(target.pageblock_order, 9U);
  EXPECT_EQ(target.migrate_types,
            (Names{"UNMOVABLE", "MOVABLE", "RECLAIMABLE", "HIGHATOMIC", "CMA"}));
}

TEST_F(FakeMachineTest, ListsOnlyTheNewModulesSymbols) {
  std::string text;
  for (int i = 1; i <= 3000; ++i) {
    text += fmt::format("{:x} t f{}\t[{}]\n", 16 * i, i, i % 3 == 0 ? "fat" : "vfat");
  }
  Put("proc/kallsyms", text);
  EXPECT_EQ(ReadModuleSymbols({"fat"}, root_).size(), 1000U);
}

TEST_F(FakeMachineTest, ANewModuleDoesNotDisplaceItsNeighbour) {
  Put("proc/modules", "old 32768 0 - Live 0x10000\ngone 4096 0 - Live 0x90000\n");
  ModuleWatcher watcher(root_);
  EXPECT_EQ(watcher.Look().arrived.size(), 2U);
  Put("proc/modules", "new 4096 0 - Loading 0x12000 (O+)\nold 32768 0 - Live 0x10000\n");
  const ModuleWatcher::Changes changes = watcher.Look();
  EXPECT_EQ(changes.departed, Names{"gone"});
  EXPECT_EQ(changes.shrunk, (std::vector<ModuleLoad>{{"old", 0x10000, 0x2000}}));
  EXPECT_EQ(changes.arrived, (std::vector<ModuleLoad>{{"new", 0x12000, 4096}}));
  EXPECT_TRUE(watcher.Look().shrunk.empty());
}

TEST_F(FakeMachineTest, AModuleThatIsListedTwiceArrivesOnce) {
  Put("proc/modules", "fat 4096 0 - Live 0x10000\nfat 4096 0 - Live 0x20000\n");
  EXPECT_EQ(ModuleWatcher(root_).Look().arrived.size(), 1U);
}

TEST_F(FakeMachineTest, AModuleGetsItsBuildIdWhenSysfsHasIt) {
  Put("proc/kallsyms", "");
  Put("sys/module/new/initstate", "coming\n");
  Put("proc/modules", "new 4096 0 - Loading 0x12000\nplain 4096 0 - Live 0x20000\n");
  ModuleWatcher watcher(root_);
  EXPECT_EQ(watcher.Look().arrived, (std::vector<ModuleLoad>{{"plain", 0x20000, 4096}}));

  const std::array<uint32_t, 3> header{4, 4, 3};  // The sizes, and NT_GNU_BUILD_ID.
  std::string note(sizeof header, '\0');
  std::memcpy(note.data(), header.data(), sizeof header);
  Put("sys/module/new/notes/.note.gnu.build-id", note + "GNU" + '\0' + "\x01\x23\x45\x67");
  const ModuleLoad expected{"new", 0x12000, 4096, "", "01234567"};
  EXPECT_EQ(watcher.Look().arrived, std::vector{expected});

  EXPECT_FALSE(watcher.Look("new").rebuilt);
  Put("sys/module/new/notes/.note.gnu.build-id", note + "GNU" + '\0' + "next");
  EXPECT_EQ(watcher.Look("new").rebuilt, (ModuleLoad{"new", 0x12000, 4096, "", "6e657874"}));
}

TEST(FilterFieldsTest, SkipsValuesAndQuotedText) {
  EXPECT_EQ(FilterFields("!(a==0x1f||b & 4) && c.ustring ~ \"x && y\" && d == word"),
            (std::vector<std::string>{"a", "b", "c", "d"}));
  EXPECT_EQ(FilterFields("a == \"open"), std::vector<std::string>{"a"});
}

TEST(MapsLineTest, KeepsBlanksInPathsAndNamesAnonymousMemory) {
  EXPECT_EQ(ParseMapsLine(7, "1000-3000 r-xp 00002000 fe:01 42      /opt/my app (deleted)"),
            (Mapping{7, 0x1000, 0x2000, 0x2000, 5, "/opt/my app (deleted)", "", 0xfe00000001, 42}));
  EXPECT_EQ(ParseMapsLine(7, "1000-2000 rw-p 00000000 00:00 0"),
            (Mapping{7, 0x1000, 0x1000, 0, 3, "//anon"}));
}

TEST(TaskScopeTest, ACommandEntersAtItsExec) {
  TaskScope scope({}, 10);
  EXPECT_FALSE(scope.Admit({1, TaskName{10, 10, "recorder"}}));
  EXPECT_FALSE(scope.Contains(10));
  EXPECT_TRUE(scope.Admit({2, TaskName{10, 10, "make", true}}));
  EXPECT_TRUE(scope.Contains(10));
  EXPECT_FALSE(scope.Contains(kUnknownPid));
}

TEST(TaskScopeTest, AChildStaysUntilAStrangerGetsItsPid) {
  TaskScope scope({10}, std::nullopt);
  EXPECT_TRUE(scope.Admit({1, TaskFork{11, 11, 10, 12}}));
  EXPECT_TRUE(scope.Admit({2, TaskExit{11, 11}}));
  EXPECT_TRUE(scope.Contains(11));
  EXPECT_FALSE(scope.Admit({3, TaskFork{11, 11, 99, 99}}));
  EXPECT_FALSE(scope.Contains(11));
}

TEST(BacklogTest, KeepsOrderWhileTheWriterLags) {
  constexpr uint64_t kDeliveries = 200;
  Backlog backlog(1);
  std::thread drainer([&] {
    for (uint64_t i = 0; i < kDeliveries; ++i) {
      Delivery delivery;
      const Batch batch{.events = {{.time_ns = i}}};
      backlog.Push(delivery, &batch);
    }
    backlog.Close();
  });
  uint64_t seen = 0;
  for (; const Delivery* delivery = backlog.Front(true); backlog.Pop()) {
    EXPECT_EQ(delivery->batch.events.at(0).time_ns, seen++);
  }
  drainer.join();
  EXPECT_EQ(seen, kDeliveries);
}

}  // namespace
}  // namespace kmem
