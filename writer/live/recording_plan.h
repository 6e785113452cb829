#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/bpf/bpf_backend.h"
#include "kmem/writer/live/kernel/tracefs.h"
#include "kmem/writer/live/recorder.h"

// From what the user asked for to what this kernel is asked for.
namespace kmem {

// Refuses contradictions with UsageError, and fills in what is implied. Threads among the pids
// become their processes; it throws Error for one that does not exist.
RecordOptions SettleOptions(RecordOptions options);

// `options` are settled. `command` is the pid of the child that waits to exec.
RecordingPlan MakeRecordingPlan(const Tracefs& tracefs, const RecordOptions& options,
                                std::optional<int32_t> command, std::vector<uint32_t> online_cpus);

// Left to itself it takes BPF where that suits and works. Otherwise it takes perf, unless that
// fails, gives no useful stacks or is muted by a BPF program, now or later. It adds to `notices`
// what the choice costs.
std::unique_ptr<Backend> ChooseBackend(const Tracefs& tracefs, const RecordingPlan& plan,
                                       RecordOptions::BackendChoice choice,
                                       const KernelLearner& learn, std::vector<Notice>& notices);

// For Recording::blind_spots. Ask when the backend's notices may be asked.
std::vector<BlindSpot> BlindSpotsOfRecording(const RecordOptions& options, const Backend& backend);

}  // namespace kmem
