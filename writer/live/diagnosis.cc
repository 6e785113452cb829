#include "kmem/writer/live/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/writer/live/ftrace/tracefs_backend.h"
#include "kmem/writer/live/kernel/btf.h"
#include "kmem/writer/live/kernel/page_layout_probe.h"
#include "kmem/writer/live/kernel/target_facts.h"
#include "kmem/writer/live/memory_budget.h"
#include "kmem/writer/live/perf/perf_backend.h"
#include "kmem/writer/live/perf/perf_probe.h"
#include "kmem/writer/live/probes/probe_points.h"
#include "kmem/writer/live/recording_plan.h"
#include "kmem/writer/objects/running_kernel.h"

namespace kmem {
namespace {

using CheckStatus = KernelCheck::Status;

KernelCheck CheckPassed(std::string detail) { return {.detail = std::move(detail)}; }

// `message` is "cause; remedy", as errors are written.
KernelCheck CheckFailed(std::string_view message, CheckStatus status = CheckStatus::kMissing) {
  const size_t split = message.find("; ");
  KernelCheck check{.status = status, .detail = std::string(message.substr(0, split))};
  if (split != std::string_view::npos) check.remedy = message.substr(split + 2);
  return check;
}

KernelCheck CheckLockdown() {
  const std::optional<std::string> modes = TryReadFile("/sys/kernel/security/lockdown");
  if (!modes) return CheckPassed("not shown by /sys/kernel/security");
  if (modes->find("[confidentiality]") != std::string::npos) {
    return CheckFailed(
        "confidentiality lockdown closes tracefs, kprobes and kcore; boot with lockdown=integrity");
  }
  return CheckPassed(
      modes->find("[none]") != std::string::npos ? "off" : "integrity, which allows tracing");
}

KernelCheck CheckKernelSymbols(const KernelSymbols& symbols) {
  if (symbols.hidden()) {
    return CheckFailed(
        "/proc/kallsyms shows only zeros; run as root after `sysctl kernel.kptr_restrict=1`");
  }
  if (symbols.empty()) {
    return CheckFailed(
        "there is no /proc/kallsyms; build the kernel with CONFIG_KALLSYMS=y, or report with -k "
        "VMLINUX");
  }
  return CheckPassed(fmt::format("{} in /proc/kallsyms", symbols.size()));
}

KernelCheck CheckKernelBuildId() {
  if (const std::optional<std::string> id = RunningKernelBuildId()) return CheckPassed(*id);
  return CheckFailed(
      "/sys/kernel/notes has none, so no vmlinux can be matched; mount sysfs, and link the kernel "
      "with --build-id");
}

// It reads a few of the allocator's own structs, and no other memory.
KernelCheck CheckScan(const KernelSymbols& symbols) {
  const std::optional<std::string> limit = WhatLimitsScan(symbols, "");
  if (!limit) return CheckPassed("/proc/kcore and the struct layouts serve for --scan");
  return CheckFailed(*limit);
}

KernelCheck CheckSlabinfo() {
  if (TryReadFile("/proc/slabinfo")) return CheckPassed("caches are listed at the start and end");
  return CheckFailed(
      "/proc/slabinfo cannot be read; run as root, on a kernel with CONFIG_SLUB_DEBUG=y");
}

KernelCheck CheckSpareMemory(const RecordingPlan& plan) {
  const MemoryBudget budget = MemoryBudget::Read();
  if (const std::optional<Notice> shortage = budget.shortage()) {
    return CheckFailed(shortage->message, CheckStatus::kLimited);
  }
  if (!budget.available_bytes) {
    return CheckFailed("/proc/meminfo cannot be read, so -m is not checked; mount /proc");
  }
  return CheckPassed(fmt::format("{} is available, so a buffer of {} for each CPU fits",
                                 FormatSize(*budget.available_bytes),
                                 FormatSize(LargestBufferBytes(plan, budget))));
}

class KernelDoctor {
 public:
  explicit KernelDoctor(bool probes) : probes_(probes) {}

  Diagnosis Run() {
    Add("lockdown", CheckLockdown);
    Add("tracefs", [&] { return FindTracefs(); });
    Add("tracepoints", [&] { return ListTracepoints(); });
    Add("bpf_backend", [&] { return TryBpf(); });
    Add("perf_backend", [&] { return TryBackend(MakePerfBackend); });
    Add("other_tracers", [&] { return CheckOtherTracers(); });
    Add("perf_stacks", [&] { return TryPerfStacks(); });
    Add("tracefs_backend", [&] { return TryBackend(MakeTracefsBackend); });
    Add("tracefs_stacks", [&] { return CheckTracefsStacks(); });
    Add("flag_names", [&] { return CheckFlagNames(); });
    Add("symbols", [&] { return CheckKernelSymbols(symbols_); });
    Add("build_id", CheckKernelBuildId);
    Add("slabinfo", CheckSlabinfo);
    Add("page_layout", [&] { return TryPageLayout(); });
    Add("memory", [&] {
      Require("tracepoints");
      return CheckSpareMemory(plan_);
    });
    Add("boot_events", [&] { return CheckBootEvents(); });
    AddProbeChecks();
    Add("scan", [&] { return CheckScan(symbols_); });
    if (Passed("tracefs_backend")) diagnosis_.backend = "tracefs";
    const bool perf_serves = Passed("perf_stacks") && muted_.empty();
    if (Passed("perf_backend") && (perf_serves || !diagnosis_.backend)) {
      diagnosis_.backend = "perf";
    }
    if (Passed("bpf_backend") && BpfSuits(plan_)) diagnosis_.backend = "bpf";
    return std::move(diagnosis_);
  }

 private:
  void Add(std::string name, const std::function<KernelCheck()>& check) {
    try {
      diagnosis_.checks.push_back(check());
    } catch (const Error& error) {
      diagnosis_.checks.push_back(CheckFailed(error.what()));
    }
    diagnosis_.checks.back().name = std::move(name);
  }

  bool Passed(std::string_view name) const {
    return std::any_of(diagnosis_.checks.begin(), diagnosis_.checks.end(), [&](const auto& check) {
      return check.name == name && check.status == CheckStatus::kOk;
    });
  }

  void Require(std::string_view name) const {
    if (!Passed(name)) throw Error(fmt::format("not tried; see {} above", name));
  }

  const Tracefs& tracefs() const {
    if (!tracefs_) throw Error("not tried; see tracefs above");
    return *tracefs_;
  }

  KernelCheck FindTracefs() {
    tracefs_ = Tracefs::Find();
    return CheckPassed(tracefs().name().starts_with('/')
                           ? tracefs().name()
                           : "not mounted, so it is mounted privately");
  }

  // The plan of a plain `record`, but for this process alone and with small buffers.
  KernelCheck ListTracepoints() {
    const RecordOptions options{.probes = probes_,
                                .pids = {getpid()},
                                .own_only = true,
                                .buffer_bytes = uint64_t{64} << 10};
    plan_ = MakeRecordingPlan(tracefs(), options, std::nullopt, ReadOnlineCpus());
    std::string names;
    for (const PlannedEvent& event : plan_.events) names += (names.empty() ? "" : " ") + event.name;
    return CheckPassed(names);
  }

  KernelCheck TryBackend(decltype(MakePerfBackend)& make) {
    Require("tracepoints");
    const std::unique_ptr<Backend> backend = make(tracefs(), plan_, RunningKernelEnums());
    notices_ = backend->notices();
    for (const std::string& event : backend->muted_events()) muted_ += " " + event;
    return CheckPassed(fmt::format("with the {} clock", backend->clock()));
  }

  const PageLayoutFinding& Pages() {
    if (!pages_) pages_ = ProbePageLayout(tracefs(), symbols_, PageLayoutWay::kAuto, probes_);
    return *pages_;
  }
  KernelLearner Learner() {
    return [this] { return KernelKnowledge{symbols_, Pages().whole_layout()}; };
  }

  KernelCheck TryBpf() {
    Require("tracepoints");
    RecordingPlan plan = plan_;
    plan.probes.clear();  // They have checks of their own.
    MakeBpfBackend(tracefs(), plan, RunningKernelEnums(), Learner());
    return CheckPassed("the kernel takes the programs");
  }

  // One for each probe event, under its name, as the backend of a plain `record` finds them.
  void AddProbeChecks() {
    std::optional<std::vector<BlindSpot>> spots;
    for (const ProbeEventInfo& info : kProbeEvents) {
      Add(std::string(info.name()), [&] {
        if (!Passed("perf_backend")) Require("tracefs_backend");
        if (!spots) {
          std::vector<Notice> unused;
          spots = BlindSpotsOfRecording(
              {.probes = probes_},
              *ChooseBackend(tracefs(), plan_, RecordOptions::BackendChoice::kAutomatic, Learner(),
                             unused));
        }
        for (const BlindSpot& spot : *spots) {
          if (spot.name != info.name() || spot.missed) continue;
          return CheckFailed(fmt::format("{} are not seen: {}", info.calls, spot.reason));
        }
        const bool none = KernelLacksCalls(info.event);
        return CheckPassed(
            fmt::format("{} {}", info.calls, none ? "do not exist here" : "are followed"));
      });
    }
  }

  KernelCheck CheckOtherTracers() const {
    Require("perf_backend");
    if (!muted_.empty()) {
      return CheckFailed(
          fmt::format("a BPF program hides events from perf on{}; stop that tracer, or use "
                      "--backend tracefs, which `record` then takes by itself",
                      muted_),
          CheckStatus::kLimited);
    }
    if (PerfTellsOfBpf(tracefs())) return CheckPassed("no BPF program is on these tracepoints");
    return CheckFailed(
        "perf cannot tell if a BPF program hides its events, which takes Linux 4.16 and "
        "CAP_PERFMON; use --backend tracefs while another tracer runs",
        CheckStatus::kLimited);
  }

  KernelCheck TryPerfStacks() const {
    Require("perf_backend");
    const std::optional<bool> work = PerfKernelStacksWork(tracefs());
    if (!work) throw Error("not tried; see other_tracers above");
    if (*work) return CheckPassed("kernel frames reach the callers");
    return CheckFailed(
        "few or no kernel frames; use --backend tracefs, which `record` then takes by itself",
        CheckStatus::kLimited);
  }

  KernelCheck CheckTracefsStacks() const {
    Require("tracefs_backend");
    if (tracefs().HasEvent("ftrace:kernel_stack") && tracefs().Exists("options/stacktrace")) {
      return CheckPassed("the kernel has the stacktrace option");
    }
    return CheckFailed("no stacktrace option; build the kernel with CONFIG_STACKTRACE=y");
  }

  KernelCheck CheckFlagNames() const {
    if (!Passed("perf_backend")) Require("tracefs_backend");
    if (std::none_of(notices_.begin(), notices_.end(),
                     [](const Notice& notice) { return notice.kind == "unresolved_flag_names"; })) {
      return CheckPassed("the formats name every GFP flag");
    }
    return CheckFailed(
        "the formats leave GFP bits unresolved, so flags show in hex; build the kernel with "
        "CONFIG_DEBUG_INFO_BTF=y",
        CheckStatus::kLimited);
  }

  KernelCheck TryPageLayout() {
    const PageLayoutFinding& finding = Pages();
    KernelCheck check = CheckPassed("unknown");
    if (finding.layout) {
      const size_t ranges = finding.layout->ranges.size();
      check.detail =
          fmt::format("by {}: struct page has {} bytes, in {} range{}", finding.layout->source,
                      finding.layout->struct_page_size, ranges, ranges == 1 ? "" : "s");
    }
    if (!finding.notice) return check;
    check.status = finding.layout ? CheckStatus::kLimited : CheckStatus::kMissing;
    if (finding.layout) check.detail += ", for only a part of the RAM";
    for (const PageLayoutFinding::Failure& failure : finding.failures) {
      const KernelCheck way = CheckFailed(failure.reason);
      check.detail += fmt::format("; {}", way.detail);
      if (way.remedy) {
        check.remedy = check.remedy ? *check.remedy + "; or " + *way.remedy : way.remedy;
      }
    }
    return check;
  }

  KernelCheck CheckBootEvents() const {
    const std::string command_line = TryReadFile("/proc/cmdline").value_or("");
    if (command_line.find("trace_event=") != std::string::npos &&
        tracefs().Read("set_event").find("kmem:") != std::string::npos) {
      return CheckPassed("`record --boot` has events to take");
    }
    return CheckFailed(
        "none, which only `record --boot` needs; boot with `trace_event=kmem:* trace_buf_size=16M "
        "trace_clock=local`");
  }

  bool probes_;
  KernelSymbols symbols_ = ReadKernelSymbols();
  std::optional<Tracefs> tracefs_;
  std::optional<PageLayoutFinding> pages_;
  RecordingPlan plan_;
  std::vector<Notice> notices_;  // Of the last backend that could be made.
  std::string muted_;            // Tracepoints, each after a blank.
  Diagnosis diagnosis_;
};

}  // namespace

Diagnosis DiagnoseKernel(bool probes) { return KernelDoctor(probes).Run(); }

}  // namespace kmem
