#include "kmem/io/zstd_stream.h"

#include <zstd.h>
#include <zstd_errors.h>

#include <new>

namespace kmem {
namespace {

ZstdStream::Failure FailureOfZstdResult(size_t result) {
  switch (ZSTD_getErrorCode(result)) {
    case ZSTD_error_no_error:
      return ZstdStream::Failure::kNone;
    case ZSTD_error_frameParameter_windowTooLarge:
      return ZstdStream::Failure::kWindowTooLarge;
    case ZSTD_error_memory_allocation:
      return ZstdStream::Failure::kNoMemory;
    default:
      return ZstdStream::Failure::kDamaged;
  }
}

}  // namespace

ZstdStream::ZstdStream(int window_log)
    : context_(ZSTD_createDCtx(), ZSTD_freeDCtx), buffer_(ZSTD_DStreamOutSize(), '\0') {
  if (!context_) throw std::bad_alloc();
  ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, window_log);
}

bool ZstdStream::AppendSome(std::string& out) {
  ZSTD_outBuffer output{buffer_.data(), buffer_.size(), 0};
  while (!failed() && (within_frame_ || !input_.empty())) {
    ZSTD_inBuffer input{input_.data(), input_.size(), 0};
    const size_t result = ZSTD_decompressStream(context_.get(), &output, &input);
    failure_ = FailureOfZstdResult(result);
    within_frame_ = result != 0;
    input_.remove_prefix(input.pos);
    if (output.pos != 0 || input_.empty()) break;
  }
  out.append(buffer_, 0, output.pos);
  return output.pos != 0;
}

}  // namespace kmem
