// Takes the place of the folder above in a build without BPF.
#include "kmem/writer/live/bpf/bpf_backend.h"

namespace kmem {

bool BpfSuits(const RecordingPlan& /*plan*/) { return false; }

std::unique_ptr<Backend> MakeBpfBackend(const Tracefs& /*tracefs*/, const RecordingPlan& /*plan*/,
                                        const EnumLookup& /*enums*/,
                                        const KernelLearner& /*learn*/) {
  throw Error(
      "BPF: this kmem-archive was built without it; use --backend perf, or a 64-bit build with "
      "-DKMEM_BPF=ON");
}

}  // namespace kmem
