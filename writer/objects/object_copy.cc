#include "kmem/writer/objects/object_copy.h"

#include "kmem/format/limits.h"
#include "kmem/writer/objects/held_files.h"

namespace kmem {

ObjectCopy::ObjectCopy(ObjectInfo info, std::unique_ptr<ElfFile> file)
    : info_(std::move(info)), file_(std::move(file)) {
  if (file_->size() > limits::kObjectBytes) info_.content = ObjectContent::kSymbols;
  if (info_.content == ObjectContent::kSymbols) excerpt_ = ElfExcerpt::Symbols(*file_);
  info_.size = excerpt_ ? excerpt_->size() : file_->size();
  if (info_.size > limits::kObjectBytes) throw Error(info_.path + ": is too large for a capture");
  if (file_->file() != nullptr) fstat(file_->file()->fd(), &status_);
}

std::string ObjectCopy::ReadPart(size_t part_bytes) const {
  std::string part =
      excerpt_ ? excerpt_->Read(copied_, part_bytes) : file_->Read(copied_, part_bytes);
  struct stat now {};
  const InputFile* file = file_->file();
  if (part.empty() ||
      (file != nullptr && (fstat(file->fd(), &now) != 0 || !SameContent(status_, now)))) {
    throw Error(info_.path + ": changed while it was being copied, so it is not in the capture");
  }
  return part;
}

void ObjectCopy::WritePart(Sink& sink, std::string_view part) {
  if (!handle_) handle_ = sink.BeginObject(info_);
  sink.AddObjectPart(*handle_, part);
  copied_ += part.size();
}

}  // namespace kmem
