#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "kmem/writer/decode/event_parts.h"
#include "kmem/writer/live/backend.h"

namespace kmem {

// The tracepoints that tell of cgroups. A kernel may lack them.
inline constexpr std::array<std::string_view, 3> kCgroupEvents = {
    "cgroup:cgroup_attach_task", "cgroup:cgroup_transfer_tasks", "cgroup:cgroup_rmdir"};

// Passes on an event of those.
inline void DeliverCgroupEvent(const Schema& schema, const EventParts& parts, uint64_t time_ns,
                               EventReceiver& receiver) {
  const auto number = [&](std::string_view name) {
    const std::optional<uint32_t> index = schema.IntegerFieldIndex(name);
    return index ? parts.values[*index] : 0;
  };
  if (schema.name == kCgroupEvents.back()) {
    receiver.OnCgroupChange({time_ns, number("root"), parts.Text(schema, "path")});
  } else {
    receiver.OnCgroupChange({time_ns, number("dst_root"), parts.Text(schema, "dst_path"),
                             static_cast<int32_t>(number("pid")), parts.Text(schema, "comm")});
  }
}

}  // namespace kmem
