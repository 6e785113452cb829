#include "kmem/writer/live/bpf/bpf_session.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <numeric>

#include "kmem/io/file.h"
#include "kmem/writer/live/bpf/object.h"

namespace kmem {
namespace {

// For a task, a soft interrupt and a hard one.
constexpr uint32_t kBpfContexts = 3;
static_assert(sizeof(BpfCpu) % 128 == 0);

// Takes what a call of libbpf returned: a descriptor or 0, or a negative error number.
int CheckBpf(int result, std::string_view what) {
  if (result >= 0) return result;
  const bool refused = result == -EPERM && geteuid() != 0;
  throw SystemError(fmt::format("BPF: {}", what), -result,
                    refused ? "run with sudo, or with CAP_BPF and CAP_PERFMON"
                            : "use --backend perf, since BPF takes Linux 5.8 with "
                              "CONFIG_BPF_EVENTS=y, and no policy against it");
}

UniqueFd MakeBpfMap(bpf_map_type type, const char* name, uint32_t key_bytes, size_t value_bytes,
                    size_t entries, uint32_t flags = 0, int inner = 0) {
  bpf_map_create_opts options{};
  options.sz = sizeof options;
  options.map_flags = flags;
  options.inner_map_fd = static_cast<uint32_t>(inner);
  return UniqueFd(CheckBpf(bpf_map_create(type, name, key_bytes, static_cast<uint32_t>(value_bytes),
                                          static_cast<uint32_t>(entries), &options),
                           "making a map"));
}

UniqueFd AttachRawTracepoint(const std::string& name, const UniqueFd& program) {
  return UniqueFd(
      CheckBpf(bpf_raw_tracepoint_open(name.c_str(), program.get()), "attaching to " + name));
}

// Empty on a kernel that does not count them, and which skips no raw tracepoint either.
std::optional<int64_t> CountRecursionMisses(const UniqueFd& program) {
  bpf_prog_info info{};
  uint32_t length = sizeof info;
  CheckBpf(bpf_obj_get_info_by_fd(program.get(), &info, &length), "asking about a program");
  if (length <= offsetof(bpf_prog_info, recursion_misses)) return std::nullopt;
  return static_cast<int64_t>(info.recursion_misses);
}

// New kernels, which came to that by way of a quicker kind of SRCU, may preempt a program.
bool MayPreemptPrograms(const BpfTypes& types) {
  const std::string command_line = TryReadFile("/proc/cmdline").value_or("");
  return types.FindOffset("srcu_ctr", "srcu_locks") &&
         TryReadFile("/proc/version").value_or("PREEMPT").find("PREEMPT") != std::string::npos &&
         command_line.find("preempt=none") == std::string::npos &&
         command_line.find("preempt=voluntary") == std::string::npos;
}

// As much of struct Scratch as the program can reach.
uint32_t BpfScratchBytes(const BpfConfig& config) {
  uint32_t words = config.stack != 0 ? 2 * kBpfFrames : 0;
  if (config.fingerprints != 0) words += kBpfStackWords;
  if (config.argument_count == 0) words = std::max<uint32_t>(words, kBpfElements);  // A probe.
  return sizeof(BpfFull) + 8 * words;
}

}  // namespace

BpfSession::BpfSession(const RecordingPlan& plan, const BpfTypes& types, uint32_t ring_bytes)
    : whole_system_(plan.pids.empty()),
      keeps_others_(plan.other_tasks),
      // Waking early finds the records still in the cache, and leaves most of the room for delays.
      wake_bytes_(std::min<uint32_t>(ring_bytes / 4, 512 << 10)),
      cpu_count_(static_cast<size_t>(CheckBpf(libbpf_num_possible_cpus(), "counting CPUs"))),
      preempts_(MayPreemptPrograms(types)),
      shared_map_(
          MakeBpfMap(BPF_MAP_TYPE_ARRAY, "kmem_shared", 4, sizeof(BpfShared), 1, BPF_F_MMAPABLE)),
      cpu_map_(MakeBpfMap(BPF_MAP_TYPE_ARRAY, "kmem_cpus", 4, sizeof(BpfCpu), cpu_count_,
                          BPF_F_MMAPABLE)),
      // Each CPU keeps up to 128 entries to itself.
      call_map_(MakeBpfMap(BPF_MAP_TYPE_LRU_HASH, "kmem_calls", 8, 24, 1024 + 128 * cpu_count_)),
      shared_memory_(MapBpfMemory(shared_map_.get(), 0, sizeof(BpfShared), true)),
      cpu_memory_(MapBpfMemory(cpu_map_.get(), 0, cpu_count_ * sizeof(BpfCpu), true)) {
  MakeRings(plan, ring_bytes);
  // The reader looks at gathered records where they lie, which takes x86's order of stores, and
  // puts them behind the ring's, which takes a ring for each CPU.
  gathers_ = !preempts_ && types.FindOffset("pt_regs", "orig_ax") &&
             std::all_of(cpus().begin(), cpus().end(),
                         [](const BpfCpu& cpu) { return cpu.owns_ring || cpu.ring == kBpfNone; });
  BpfConfig config{};
  const UniqueFd on_switch = Load("kmem_switch", config);
  skips_programs_ = CountRecursionMisses(on_switch).has_value();
  if (skips_programs_) switch_link_ = AttachRawTracepoint("sched_switch", on_switch);
  if (whole_system_) return;
  for (const int32_t pid : plan.pids) shared().scope[pid / 64] |= uint64_t{1} << pid % 64;
  config.argument_count = 2;
  config.source = kBpfInstances;
  config.tgid_offset = types.Offset("task_struct", "tgid");
  AddRelay("kmem_fork", "sched_process_fork", false, config);
}

// The kernel does not clear per-CPU memory that it frees, and a scan would take the addresses in it
// for references.
BpfSession::~BpfSession() {
  relays_.clear();
  BpfConfig largest{};
  largest.stack = largest.fingerprints = 1;
  const std::vector<char> zeros(cpu_count_ * BpfScratchBytes(largest));
  for (const UniqueFd& map : scratch_maps_) {
    for (uint32_t depth = 0; depth < kBpfContexts; ++depth) {
      bpf_map_update_elem(map.get(), &depth, zeros.data(), BPF_ANY);
    }
  }
}

void BpfSession::MakeRings(const RecordingPlan& plan, uint32_t ring_bytes) {
  for (uint32_t cpu = 0; cpu < cpu_count_; ++cpu) {
    cpus()[cpu].ring = plan.Records(cpu) ? 0 : kBpfNone;
    cpus()[cpu].gathered.head = kBpfIsGathered;
  }
  // A ring polls as readable whenever it holds anything, and only its edges mean enough.
  wakeups_ = UniqueFd(epoll_create1(EPOLL_CLOEXEC));
  std::vector<int> descriptors;
  for (const uint32_t cpu : plan.cpus) {
    if (cpu >= cpu_count_) throw Error("BPF: the possible CPUs have gaps; use --backend perf");
    cpus()[cpu].ring = static_cast<uint16_t>(rings_.size());
    cpus()[cpu].owns_ring = 1;
    rings_.emplace_back(MakeBpfMap(BPF_MAP_TYPE_RINGBUF, "kmem_ring", 0, 0, ring_bytes),
                        ring_bytes);
    descriptors.push_back(rings_.back().fd());
    epoll_event event{.events = EPOLLIN | EPOLLET};
    if (epoll_ctl(wakeups_.get(), EPOLL_CTL_ADD, descriptors.back(), &event) != 0) {
      throw SystemError("epoll", errno, "use --backend perf");
    }
  }
  ring_map_ =
      MakeBpfMap(BPF_MAP_TYPE_ARRAY_OF_MAPS, "kmem_rings", 4, 4, rings_.size(), 0, descriptors[0]);
  std::vector<uint32_t> indices(rings_.size());
  std::iota(indices.begin(), indices.end(), 0);
  // Each call waits for RCU, and older kernels take only one ring at a time.
  auto count = static_cast<uint32_t>(indices.size());
  if (bpf_map_update_batch(ring_map_.get(), indices.data(), descriptors.data(), &count, nullptr) ==
      0) {
    return;
  }
  for (const uint32_t index : indices) {
    CheckBpf(bpf_map_update_elem(ring_map_.get(), &index, &descriptors[index], BPF_ANY),
             "listing the rings");
  }
}

UniqueFd BpfSession::Load(const char* program, BpfConfig& config) {
  if (instances_ == kBpfInstances) throw Error("BPF: too many events; use --backend perf");
  config.instance = instances_++;
  config.wake_bytes = wake_bytes_;
  config.gathers = gathers_;
  config.whole_system = whole_system_;
  config.keeps_others = keeps_others_;

  const std::span<const unsigned char> bytes = BpfObjectBytes();
  bpf_object_open_opts options{};
  options.sz = sizeof options;
  options.object_name = "kmem";
  const std::unique_ptr<bpf_object, void (*)(bpf_object*)> object(
      bpf_object__open_mem(bytes.data(), bytes.size(), &options), bpf_object__close);
  CheckBpf(object ? 0 : -errno, "opening the programs");
  const auto map = [&](const char* name) {
    return bpf_object__find_map_by_name(object.get(), name);
  };
  for (const int result : {
           bpf_map__set_initial_value(map(".rodata"), &config, sizeof config),
           bpf_map__reuse_fd(map("shared"), shared_map_.get()),
           bpf_map__reuse_fd(map("cpus"), cpu_map_.get()),
           bpf_map__reuse_fd(map("rings"), ring_map_.get()),
           bpf_map__reuse_fd(map("calls"), call_map_.get()),
           bpf_map__set_value_size(map("scratches"), BpfScratchBytes(config)),
           bpf_map__set_max_entries(map("scratches"), config.copy == 0 ? kBpfContexts : 1),
           bpf_map__set_value_size(map("shapes"), 8 * std::max(config.slots, 1U)),
           bpf_map__set_max_entries(map("shapes"), static_cast<uint32_t>(rings_.size())),
       }) {
    CheckBpf(result, "preparing the maps");
  }
  bpf_program* wanted = bpf_object__find_program_by_name(object.get(), program);
  for (bpf_program* one = nullptr;
       (one = bpf_object__next_program(object.get(), one)) != nullptr;) {
    bpf_program__set_autoload(one, one == wanted);
  }
  CheckBpf(bpf_object__load(object.get()), fmt::format("loading {}", program));
  scratch_maps_.emplace_back(fcntl(bpf_map__fd(map("scratches")), F_DUPFD_CLOEXEC, 0));
  const int kept = fcntl(bpf_program__fd(wanted), F_DUPFD_CLOEXEC, 0);
  return UniqueFd(CheckBpf(kept >= 0 ? kept : -errno, "keeping a program"));
}

// Every copy costs each event of the machine. Without all tasks' frees lifetimes are inexact
// anyway, so there the rare loss to an interrupt of an interrupt is the smaller price.
uint32_t BpfSession::CountCopies(bool in_interrupts) const {
  if (!skips_programs_) return 1;
  if (preempts_) return kBpfContexts + 2;  // A preempted task holds its copy.
  if (!in_interrupts) return 1;
  return whole_system_ || keeps_others_ ? kBpfContexts : kBpfContexts - 1;
}

void BpfSession::AddRelay(const char* program, const std::string& tracepoint, bool in_interrupts,
                          BpfConfig config) {
  BpfRelay relay{.first_instance = instances_};
  config.copies = CountCopies(in_interrupts);
  for (config.copy = 0; config.copy < config.copies; ++config.copy) {
    relay.programs.push_back(Load(program, config));
    config.slots = config.fingerprints = 0;  // Stand-ins have little to do.
  }
  // They run in this order.
  for (const UniqueFd& copy : relay.programs) {
    relay.links.push_back(AttachRawTracepoint(tracepoint, copy));
  }
  relays_.push_back(std::move(relay));
}

void BpfSession::AddTracepoint(const std::string& name, bool allocates, BpfConfig config) {
  // The recorder keeps what is in each slot of each ring, so many CPUs get fewer.
  const auto share = static_cast<uint32_t>(std::bit_floor(32768 / rings_.size()));
  config.slots = std::clamp(share, 256U, 4096U);
  config.first_slot = std::exchange(slots_, slots_ + config.slots);
  // What an interrupt allocates is not the work of the task that it interrupts, while what it frees
  // may be that task's.
  AddRelay(config.stack != 0 ? "kmem_stacked" : "kmem_event", name,
           !allocates || whole_system_ || keeps_others_, config);
}

UniqueFd BpfSession::LoadProbe(bool at_return, BpfConfig& config) {
  return Load(at_return ? "kmem_return" : "kmem_entry", config);
}

bool BpfSession::InScope(int32_t pid) const {
  return whole_system_ ||
         (pid >= 0 && pid < kBpfPids && (shared().scope[pid / 64] >> pid % 64 & 1) != 0);
}

void BpfSession::ForgetWakeups() const {
  std::array<epoll_event, 64> events{};
  while (epoll_wait(wakeups_.get(), events.data(), events.size(), 0) == int{events.size()}) {
  }
}

BpfSession::Skips BpfSession::CountSkips(size_t index) const {
  const BpfRelay& relay = relays_[index];
  if (relay.programs.size() == 1) return {};
  const int64_t before = *CountRecursionMisses(relay.programs.front());
  int64_t taken = 0;
  for (uint32_t copy = 1; copy < relay.programs.size(); ++copy) {
    taken += static_cast<int64_t>(
        __atomic_load_n(&shared().runs[relay.first_instance + copy], __ATOMIC_ACQUIRE));
  }
  if (before == 0 && taken == 0) return {};
  return {before - taken, *CountRecursionMisses(relay.programs.front()) - taken};
}

}  // namespace kmem
