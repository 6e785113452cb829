#include "kmem/analysis/samples/mem_samples.h"

#include <utility>

namespace kmem {

MemSample ReadSample(const Batch& batch, const Event& event, const Schema& schema) {
  constexpr uint64_t kKernelCpuMode = 1;
  constexpr uint64_t kUserCpuMode = 2;
  const auto field = [&](std::string_view name) -> std::optional<uint64_t> {
    const std::optional<uint32_t> index = schema.IntegerFieldIndex(name);
    if (!index) return std::nullopt;
    return batch.Value(event, schema, *index);
  };
  const uint64_t mode = field("cpumode").value_or(0);
  const Task& task = batch.tasks[event.task];
  return MemSample{.schema = &schema,
                   .time_ns = event.time_ns,
                   .task = task,
                   .address = field("addr").value_or(0),
                   .weight = field("weight").value_or(0),
                   .source = DataSource(field("data_src").value_or(0)),
                   .ip = field("ip"),
                   .in_kernel = mode == kKernelCpuMode,
                   .mapped_by = mode <= kUserCpuMode ? task.pid : kUnknownPid};
}

SiteId SampleSite(const MemSample& sample, Catalog& catalog) {
  if (!sample.ip) return SiteId::kUnknown;
  return sample.in_kernel
             ? catalog.KernelSite(*sample.ip, sample.time_ns, Names::Use::kSample)
             : catalog.UserSite(sample.mapped_by, *sample.ip, sample.time_ns, Names::Use::kSample);
}

StackId SampleStack(const MemSample& sample, const Batch& batch, const Event& event,
                    Catalog& catalog) {
  std::span<const uint64_t> kernel = batch.Stack(batch.shapes[event.shape].kernel_stack);
  std::span<const uint64_t> user =
      catalog.SoundUserFrames(sample.task.pid, batch.Stack(event.user_stack), sample.time_ns);
  std::vector<SiteId> sites;
  if (sample.ip || (kernel.empty() && user.empty())) sites.push_back(SampleSite(sample, catalog));

  // A call chain starts with the interrupted instruction. A precise sample's ip is a little
  // earlier, and is the better of the two.
  std::span<const uint64_t>& own = sample.in_kernel ? kernel : user;
  if (sample.ip && !own.empty()) own = own.subspan(1);
  // Such skid can also carry a user-space sample into the kernel.
  if (sample.ip && !sample.in_kernel) kernel = {};

  constexpr Names::Use kReturn = Names::Use::kReturnAddress;
  for (const uint64_t address : kernel) {
    sites.push_back(catalog.KernelSite(address, sample.time_ns, kReturn));
  }
  // Where the kernel was entered is no return address: it may be a function's first instruction.
  Names::Use use = sample.ip && !sample.in_kernel ? kReturn : Names::Use::kExact;
  for (const uint64_t address : user) {
    sites.push_back(
        catalog.UserSite(sample.task.pid, address, sample.time_ns, std::exchange(use, kReturn)));
  }
  return catalog.InternStack(sites);
}

Location SampleData(const MemSample& sample, Names& names) {
  if (sample.address == 0) return {};
  // The kernel touches user memory too. The reverse cannot be, and on s390 the two have the same
  // addresses, so a user-space access never gets a kernel name.
  if (sample.in_kernel) {
    const Location kernel = names.KernelData(sample.address, sample.time_ns);
    if (!kernel.object.empty()) return kernel;
  }
  return names.UserData(sample.mapped_by, sample.address, sample.time_ns);
}

void SlabObjectIndex::OnAllocate(const Allocation& allocation, const Origin& origin) {
  if (origin.kind != Kind::kSlab) return;
  // What this object overlaps was freed unseen, and its slab has since gone to another cache.
  auto next = objects_.lower_bound(allocation.address);
  if (next != objects_.begin()) {
    const auto before = std::prev(next);
    if (allocation.address - before->first < before->second.bytes) objects_.erase(before);
  }
  while (next != objects_.end() && next->first - allocation.address < origin.bytes_allocated) {
    next = objects_.erase(next);
  }
  objects_.insert_or_assign(next, allocation.address, Object{origin.bytes_allocated, origin.site});
}

void SlabObjectIndex::OnFree(const Allocation& allocation, const Origin& origin,
                             const Free& /*free*/, Portion /*portion*/) {
  if (origin.kind == Kind::kSlab) objects_.erase(allocation.address);
}

std::optional<SlabObjectIndex::Place> SlabObjectIndex::Find(uint64_t address) const {
  const auto after = objects_.upper_bound(address);
  if (after == objects_.begin()) return std::nullopt;
  const auto& [start, object] = *std::prev(after);
  if (address - start >= object.bytes) return std::nullopt;
  return Place{object.site, address - start};
}

}  // namespace kmem
