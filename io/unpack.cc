#include <archive.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <functional>
#include <memory>
#include <vector>

#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/io/input.h"
#include "kmem/io/zstd_stream.h"

namespace kmem {
namespace {

constexpr size_t kUnpackStepBytes = size_t{1} << 16;

using UnpackedBytesVisitor = std::function<void(std::string_view bytes)>;

uint64_t MostUnpackedBytes(const InputFile& file) {
  return limits::kUnpackedBytes + limits::kUnpackedRatio * file.size();
}

Error NoMemoryToUnpack(const InputFile& file, const char* packing) {
  return Error{
      fmt::format("{}: its {} window needs more memory than is available; unpack it on "
                  "a larger machine",
                  file.name(), packing)};
}

// libarchive's gzip filter does not check the CRC, so a changed byte would pass in silence.
bool UnpackGzip(const InputFile& file, const UnpackedBytesVisitor& visit) {
  const int fd = fcntl(file.fd(), F_DUPFD_CLOEXEC, 0);
  if (fd < 0) throw SystemError(file.name(), errno);
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> reader(gzdopen(fd, "rb"), gzclose_r);
  if (!reader) {
    close(fd);
    throw std::bad_alloc();
  }
  std::vector<char> buffer(kUnpackStepBytes);
  for (int count = 0; (count = gzread(reader.get(), buffer.data(), kUnpackStepBytes)) > 0;) {
    visit({buffer.data(), static_cast<size_t>(count)});
  }
  int status = Z_OK;
  gzerror(reader.get(), &status);
  return status == Z_OK;
}

// libarchive's zstd filter refuses the windows of `zstd --long`, and calls them damage.
bool UnpackZstd(const InputFile& file, const UnpackedBytesVisitor& visit) {
  // A window need not be larger than all that the file may unpack to.
  const int window_log = std::min(static_cast<int>(std::bit_width(MostUnpackedBytes(file))),
                                  sizeof(size_t) == 4 ? 30 : 31);
  ZstdStream stream(window_log);
  std::string unpacked;
  for (uint64_t at = 0; at < file.size() && !stream.failed(); at += kUnpackStepBytes) {
    const std::string packed = file.Read(at, kUnpackStepBytes);
    stream.Feed(packed);
    for (; stream.AppendSome(unpacked); unpacked.clear()) visit(unpacked);
  }
  if (stream.failure() == ZstdStream::Failure::kNoMemory) throw NoMemoryToUnpack(file, "zstd");
  if (stream.failure() == ZstdStream::Failure::kWindowTooLarge) {
    throw Error(fmt::format(
        "{}: its zstd window is past the limit of {} for a file of this size; unpack it first "
        "with `zstd -d --long=31`",
        file.name(), FormatSize(uint64_t{1} << window_log)));
  }
  return !stream.failed() && !stream.within_frame();
}

bool UnpackXz(const InputFile& file, const UnpackedBytesVisitor& visit) {
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  if (!reader) throw std::bad_alloc();
  archive_read_support_filter_xz(reader.get());
  archive_read_support_format_raw(reader.get());
  archive_read_support_format_empty(reader.get());
  archive_entry* entry = nullptr;
  la_ssize_t status = archive_read_open_fd(reader.get(), file.fd(), kUnpackStepBytes);
  if (status == ARCHIVE_OK) status = archive_read_next_header(reader.get(), &entry);
  std::vector<char> buffer(kUnpackStepBytes);
  for (bool more = status == ARCHIVE_OK; more; more = status > 0) {
    status = archive_read_data(reader.get(), buffer.data(), buffer.size());
    if (status > 0) visit({buffer.data(), static_cast<size_t>(status)});
  }
  // The xz filter tells the reasons for a failure apart only in words.
  const char* reason = status < 0 ? archive_error_string(reader.get()) : nullptr;
  if (reason != nullptr && ToLower(reason).find("memory") != std::string::npos) {
    throw NoMemoryToUnpack(file, "xz");
  }
  return status >= 0;
}

struct Packing {
  std::string_view magic;
  const char* name;
  // False if the file is cut or damaged. Null where we can only say what the file is.
  bool (*unpack)(const InputFile& file, const UnpackedBytesVisitor& visit);
};

constexpr std::array<Packing, 7> kPackings = {{
    {"\x1f\x8b\x08", "gzip", UnpackGzip},
    {"\xfd\x37\x7a\x58\x5a", "xz", UnpackXz},
    {"\x28\xb5\x2f\xfd", "zstd", UnpackZstd},
    {"\x50\x2a\x4d\x18", "zstd", UnpackZstd},  // pzstd starts with a skippable frame.
    {"BZh", "bzip2", nullptr},
    {"\x04\x22\x4d\x18", "lz4", nullptr},
    {"PK\x03\x04", "zip", nullptr},
}};

const Packing* FindPacking(const InputFile& file) {
  const std::string start = file.Read(0, 6);
  for (const Packing& packing : kPackings) {
    if (start.starts_with(packing.magic)) return &packing;
  }
  return nullptr;
}

}  // namespace

Input Unpack(InputFile file) {
  const std::string name = file.name();
  const uint64_t limit = MostUnpackedBytes(file);
  Input input{std::move(file), std::nullopt};
  // A download or a mailer may compress a compressed file again.
  constexpr int kMostLayers = 2;
  for (int layer = 0; const Packing* packing = FindPacking(input.file); ++layer) {
    if (packing->unpack == nullptr || layer == kMostLayers) {
      throw Error(fmt::format("{}: is packed with {}; unpack it first", name, packing->name));
    }
    UniqueFd copy = MakeTemporaryFile();
    uint64_t size = 0;
    lseek(input.file.fd(), 0, SEEK_SET);
    const bool whole = packing->unpack(input.file, [&](std::string_view bytes) {
      if ((size += bytes.size()) > limit) {
        throw Error(
            fmt::format("{}: expands past the limit of {}; if that is right, unpack it first", name,
                        FormatSize(limit)));
      }
      WriteAll(copy.get(), bytes, TemporaryCopyName(name));
    });
    input.file = InputFile(std::move(copy), name);
    if (whole) continue;
    const std::string problem =
        fmt::format("{}: its {} compression is cut or damaged", name, packing->name);
    if (size == 0) throw Error(problem + "; copy the file again");
    input.damage =
        Notice{"input_damaged",
               fmt::format("{}, and the {} that unpacked may be wrong too; copy the file again",
                           problem, FormatSize(size))};
  }
  return input;
}

}  // namespace kmem
