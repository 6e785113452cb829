#pragma once

#include <sys/stat.h>

#include <memory>
#include <optional>

#include "kmem/format/sink.h"
#include "kmem/symbolizer/elf/elf_excerpt.h"
#include "kmem/symbolizer/elf/elf_file.h"

namespace kmem {

// One form of one binary on its way into a capture, a part at a time.
class ObjectCopy {
 public:
  // `info` needs no size. A file that is too large for a capture goes as its symbols.
  ObjectCopy(ObjectInfo info, std::unique_ptr<ElfFile> file);

  const ObjectInfo& info() const { return info_; }
  bool done() const { return handle_ && copied_ == info_.size; }

  // Reading is apart from writing, because only a failure to write ends a recording. ReadPart
  // throws Error if the file has changed; the object then stays incomplete, which is absent.
  std::string ReadPart(size_t part_bytes) const;
  void WritePart(Sink& sink, std::string_view part);

 private:
  ObjectInfo info_;
  std::unique_ptr<ElfFile> file_;
  std::optional<ElfExcerpt> excerpt_;
  struct stat status_ {};
  std::optional<uint64_t> handle_;
  uint64_t copied_ = 0;
};

}  // namespace kmem
