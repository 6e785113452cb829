#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/bytes.h"
#include "kmem/writer/collector.h"

namespace kmem {

// How the recorded kernel lays out its integers.
struct KernelAbi {
  ByteOrder byte_order = kHostByteOrder;
  uint32_t word_bytes = 8;  // Of a long.
};

// What decoders fill in for a Collector. Use one for all events, so that its memory is reused.
struct EventParts {
  uint64_t time_ns = 0;
  uint32_t cpu = kUnknownCpu;
  Task task;
  std::vector<uint64_t> values;
  std::vector<std::string_view> strings;  // Into the decoded payload, or into `widened`.
  std::string widened;                    // The elements of integer arrays.
  std::vector<uint64_t> kernel_stack;
  std::vector<uint64_t> user_stack;

  NewEvent View() const { return {time_ns, cpu, task, values, strings, kernel_stack, user_stack}; }

  // Empty if the event has no such string.
  std::string_view Text(const Schema& schema, std::string_view field) const {
    const std::optional<uint32_t> index = schema.FieldIndex(field);
    if (!index || schema.fields[*index].is_integer()) return {};
    return strings[static_cast<size_t>(values[*index])];
  }
};

}  // namespace kmem
