#include "kmem/writer/tar_writer.h"

#include <archive.h>
#include <archive_entry.h>

#include <new>

#include "kmem/format/error.h"
#include "kmem/io/file.h"

namespace kmem {

TarWriter::TarWriter(int fd, std::string name)
    : fd_(fd), name_(std::move(name)), archive_(archive_write_new(), archive_write_free) {
  if (!archive_) throw std::bad_alloc();
  const auto gather = [](archive* /*writer*/, void* pending, const void* bytes,
                         size_t count) -> la_ssize_t {
    try {
      static_cast<std::string*>(pending)->append(static_cast<const char*>(bytes), count);
    } catch (const std::bad_alloc&) {
      return -1;
    }
    return static_cast<la_ssize_t>(count);
  };
  // Without blocking, nothing waits in libarchive while the machine goes down.
  Check(archive_write_set_format_ustar(archive_.get()) == ARCHIVE_OK &&
        archive_write_set_bytes_per_block(archive_.get(), 0) == ARCHIVE_OK &&
        archive_write_open(archive_.get(), &pending_, nullptr, gather, nullptr) == ARCHIVE_OK);
}

void TarWriter::Add(const std::string& member, std::string_view bytes) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                       archive_entry_free);
  if (!entry) throw std::bad_alloc();
  archive_entry_set_pathname(entry.get(), member.c_str());
  archive_entry_set_filetype(entry.get(), AE_IFREG);
  archive_entry_set_perm(entry.get(), 0600);
  archive_entry_set_size(entry.get(), static_cast<la_int64_t>(bytes.size()));
  // A fixed date keeps imports reproducible; GNU tar would warn about 0.
  constexpr time_t kMemberDate = 946684800;
  archive_entry_set_mtime(entry.get(), kMemberDate, 0);
  Check(archive_write_header(archive_.get(), entry.get()) == ARCHIVE_OK &&
        archive_write_data(archive_.get(), bytes.data(), bytes.size()) >= 0 &&
        archive_write_finish_entry(archive_.get()) == ARCHIVE_OK);
  WritePending();
}

void TarWriter::Close() {
  Check(archive_write_close(archive_.get()) == ARCHIVE_OK);
  WritePending();
}

void TarWriter::Check(bool succeeded) const {
  if (succeeded) return;
  const char* problem = archive_error_string(archive_.get());
  throw Error(name_ +
              ": cannot make a tar member: " + (problem != nullptr ? problem : "out of memory"));
}

void TarWriter::WritePending() {
  WriteAll(fd_, pending_, name_);
  bytes_written_ += pending_.size();
  pending_.clear();
  // The kernel's symbols come once, and would keep their room for good.
  if (pending_.capacity() > (size_t{1} << 20)) pending_.shrink_to_fit();
}

}  // namespace kmem
