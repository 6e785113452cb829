#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kmem {

// What the kernel, a logger or a mailer put before a message. Each part may be missing.
struct LogPrefix {
  std::optional<uint64_t> time_ns;  // The kernel's own stamp.
  std::string_view date;            // By the wall clock, as the log spells it.
  std::string_view host;
  std::string_view caller;  // "T123" or "C0", with CONFIG_PRINTK_CALLER.
  // Indentation and quote marks do not count: a line without more may be the rest of the last one.
  bool present = false;
};

// Removes the prefix from `line`. A line that is plainly some program's becomes empty.
LogPrefix TakeLogPrefix(std::string_view& line);

// Where the first "[  12.345678]" in `text` starts, or npos.
size_t FindKernelStamp(std::string_view text);

}  // namespace kmem
