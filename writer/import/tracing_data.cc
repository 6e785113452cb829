#include "kmem/writer/import/tracing_data.h"

#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "kmem/format/error.h"
#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/writer/decode/tracepoint_format.h"

namespace kmem {
namespace {

void ReadFormatsOfSystem(FileCursor& cursor, const std::string& system,
                         std::vector<TracingData::Format>& formats) {
  for (uint32_t count = cursor.U32(); count > 0; --count) {
    if (formats.size() == limits::kSchemas) throw Error("it has too many tracepoint formats");
    formats.push_back({system, std::string(cursor.Take(cursor.U64()))});
  }
}

std::vector<std::string> SortedFolderEntries(const std::string& path) {
  std::optional<std::vector<std::string>> names = TryListDirectory(path);
  if (!names) throw SystemError(path, errno, "--formats takes a folder");
  std::erase_if(*names, [](const std::string& name) { return name.starts_with('.'); });
  return std::move(*names);
}

bool HasFileType(const std::string& path, mode_t type) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && (status.st_mode & S_IFMT) == type;
}

void AddFormatFile(const std::string& path, std::string_view system, TracingData& data) {
  std::optional<std::string> text = HasFileType(path, S_IFREG) ? TryReadFile(path) : std::nullopt;
  if (!text) return;
  std::string_view first_line = LineReader(*text).Next().value_or("");
  if (TakeWord(first_line) != "name:") return;
  // A format does not name its system, and the folder may have any name.
  const std::string_view event = Trim(first_line);
  for (const char* pattern :
       {"kmalloc*", "kfree", "kmem_cache_*", "mm_page_*", "mm_pagevec_free"}) {
    if (GlobMatch(pattern, event)) system = "kmem";
  }
  if (GlobMatch("*_vmap_area*", event)) system = "vmalloc";
  if (event.starts_with("percpu_")) system = "percpu";
  data.formats.push_back({std::string(system), std::move(*text)});
}

// In tracefs itself, some files block when read, so nothing is opened beside an `events` folder.
void AddFormatFolder(const std::string& path, int depth, TracingData& data) {
  if (depth > 0 && HasFileType(path + "/events", S_IFDIR)) {
    AddFormatFolder(path + "/events", depth - 1, data);
    return;
  }
  const std::string system = path.substr(path.rfind('/') + 1);
  for (const std::string& name : SortedFolderEntries(path)) {
    const std::string entry = std::string(path).append("/").append(name);
    if (name == "header_page") {
      data.ring_page = ParseHeaderPage(ReadFile(entry));
    } else if (HasFileType(entry + "/format", S_IFREG)) {
      AddFormatFile(entry + "/format", system, data);
    } else if (!HasFileType(entry, S_IFDIR)) {
      AddFormatFile(entry, system, data);
    } else if (depth > 0) {
      AddFormatFolder(entry, depth - 1, data);
    }
  }
}

}  // namespace

void TracingData::ReadPreamble(FileCursor& cursor) {
  if (cursor.Take(kMagic.size()) != kMagic) throw Error("the tracing data lacks its mark");
  version = cursor.CString();
  byte_order = cursor.U8() != 0 ? ByteOrder::kBig : ByteOrder::kLittle;
  cursor.set_order(byte_order);
  cursor.U8();  // The recorder's long, which need not be the kernel's.
  const uint32_t size = cursor.U32();
  if (!std::has_single_bit(size) || size < 1024) throw Error("the page size makes no sense");
  page_size = size;
}

void TracingData::ReadHeaderFiles(FileCursor& cursor) {
  if (cursor.CString() != "header_page") throw Error("header_page is missing");
  ring_page = ParseHeaderPage(cursor.Take(cursor.U64()));
  if (cursor.CString() != "header_event") throw Error("header_event is missing");
  cursor.Skip(cursor.U64());
}

void TracingData::ReadFtraceFormats(FileCursor& cursor) {
  ReadFormatsOfSystem(cursor, "ftrace", formats);
}

void TracingData::ReadEventFormats(FileCursor& cursor) {
  for (uint32_t systems = cursor.U32(); systems > 0; --systems) {
    ReadFormatsOfSystem(cursor, std::string(cursor.CString()), formats);
  }
}

std::optional<uint32_t> TracingData::KernelWordBytes() const {
  if (ring_page) return ring_page->word_bytes;
  for (const Format& format : formats) {
    const size_t at = format.text.find("\tfield:unsigned long ");
    if (at == std::string::npos) continue;
    const std::string_view line =
        std::string_view(format.text).substr(at, format.text.find('\n', at) - at);
    if (line.find("size:4;") != std::string_view::npos) return 4;
    if (line.find("size:8;") != std::string_view::npos) return 8;
  }
  return std::nullopt;
}

TracingData ReadFormatFolder(const std::string& path) {
  TracingData data;
  AddFormatFolder(path.substr(0, std::max<size_t>(path.find_last_not_of('/') + 1, 1)), 2, data);
  if (data.formats.empty()) {
    throw Error(
        path +
        ": no tracepoint format is there; copy the target's /sys/kernel/tracing/events/kmem");
  }
  // A ring-buffer page is one page of memory unless it was resized, which makes it 8 KiB or more.
  if (data.ring_page && data.ring_page->page_bytes == 4096) data.page_size = 4096;
  return data;
}

}  // namespace kmem
