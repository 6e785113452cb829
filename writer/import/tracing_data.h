#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/writer/decode/ring_page.h"
#include "kmem/writer/import/file_cursor.h"

namespace kmem {

// The copy of tracefs's descriptions that opens a trace.dat, and that a perf.data embeds.
struct TracingData {
  static constexpr std::string_view kMagic = "\x17\x08\x44tracing";

  struct Format {
    std::string system;
    std::string text;
  };

  std::string version;
  ByteOrder byte_order = ByteOrder::kLittle;
  std::optional<uint32_t> page_size;
  std::optional<RingPageFormat> ring_page;
  std::vector<Format> formats;

  // Each reads one part, and throws Error where it is damaged. The first sets the cursor's order.
  void ReadPreamble(FileCursor& cursor);
  void ReadHeaderFiles(FileCursor& cursor);
  void ReadFtraceFormats(FileCursor& cursor);
  void ReadEventFormats(FileCursor& cursor);

  // The size of the kernel's long: from header_page, or else from a field of that type.
  std::optional<uint32_t> KernelWordBytes() const;
};

// The same from a copy of tracefs's events/ folder, of one system's folder in it, or from a folder
// of format files under any names. Throws Error if it holds none.
TracingData ReadFormatFolder(const std::string& path);

}  // namespace kmem
