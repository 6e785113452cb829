#include "kmem/writer/import/zstd_stream.h"

#include <zstd.h>

#include <new>

namespace kmem {

ZstdStream::ZstdStream()
    : context_(ZSTD_createDCtx(), ZSTD_freeDCtx), buffer_(ZSTD_DStreamOutSize(), '\0') {
  if (!context_) throw std::bad_alloc();
}

bool ZstdStream::AppendSome(std::string& out) {
  ZSTD_outBuffer output{buffer_.data(), buffer_.size(), 0};
  while (!failed_) {
    ZSTD_inBuffer input{input_.data(), input_.size(), 0};
    failed_ = ZSTD_isError(ZSTD_decompressStream(context_.get(), &output, &input)) != 0;
    input_.remove_prefix(input.pos);
    if (output.pos != 0 || input_.empty()) break;
  }
  out.append(buffer_, 0, output.pos);
  return output.pos != 0;
}

}  // namespace kmem
