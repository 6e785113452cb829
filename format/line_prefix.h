#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kmem {

// A line without what mailers, consoles, loggers and terminals put before it.
struct PrefixedLine {
  std::string_view text;           // Trimmed.
  std::string_view host;           // As syslog names it.
  std::optional<uint64_t> log_ns;  // The kernel log's own time stamp.
  bool logged = false;             // There was more than quote marks.
  uint32_t quotes = 0;             // How many replies have quoted it.
};

// Takes off, in any order: quote marks, log levels, dates and times with or without brackets,
// printk's caller, syslog's host and tag, /dev/kmsg's numbers and grep's line number.
PrefixedLine SplitLinePrefix(std::string_view line);

}  // namespace kmem
