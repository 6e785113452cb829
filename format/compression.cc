#include "kmem/format/compression.h"

#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <memory>
#include <new>

#include "kmem/format/error.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

size_t CheckCompression(size_t result) {
  if (ZSTD_isError(result) != 0) throw Error(std::string("zstd: ") + ZSTD_getErrorName(result));
  return result;
}

bool StartsChecksummedFrame(std::string_view stored) {
  constexpr unsigned kChecksumFlag = 4;
  return stored.size() > 4 && stored.starts_with("\x28\xb5\x2f\xfd") &&
         (static_cast<uint8_t>(stored[4]) & kChecksumFlag) != 0;
}

}  // namespace

Compressor::Compressor() : context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!context_) throw std::bad_alloc();
}

std::string Compressor::Compress(std::span<const std::string_view> pieces, int level) {
  size_t total = 0;
  for (const std::string_view piece : pieces) total += piece.size();
  auto next = pieces.begin();
  return Compress(
      total, [&next] { return *next++; }, level);
}

std::string Compressor::Compress(size_t total, const std::function<std::string_view()>& next_piece,
                                 int level) {
  ZSTD_CCtx* context = context_.get();
  CheckCompression(ZSTD_CCtx_reset(context, ZSTD_reset_session_and_parameters));
  CheckCompression(ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, level));
  CheckCompression(ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1));
  CheckCompression(ZSTD_CCtx_setPledgedSrcSize(context, total));

  std::string frame;
  size_t used = 0;
  const auto feed = [&](std::string_view bytes, ZSTD_EndDirective directive) {
    ZSTD_inBuffer in{bytes.data(), bytes.size(), 0};
    for (size_t pending = 1; pending != 0;) {
      frame.resize(std::max(frame.size(), used + ZSTD_CStreamOutSize()));
      ZSTD_outBuffer out{frame.data(), frame.size(), used};
      pending = CheckCompression(ZSTD_compressStream2(context, &out, &in, directive));
      used = out.pos;
    }
  };
  for (size_t fed = 0; fed < total;) {
    const std::string_view piece = next_piece();
    feed(piece, ZSTD_e_flush);
    fed += piece.size();
  }
  feed({}, ZSTD_e_end);
  frame.resize(used);
  return frame;
}

Decompressor::Decompressor() : context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!context_) throw std::bad_alloc();
}

void Decompressor::Decompress(std::string_view stored, size_t limit, std::string& out) {
  if (!StartsChecksummedFrame(stored)) throw Error("it is no zstd frame with a checksum");
  if (ZSTD_findFrameCompressedSize(stored.data(), stored.size()) != stored.size()) {
    throw Error("its zstd frame does not end where the member does");
  }
  // A writer that streams need not state the size, so then guess until it fits.
  const uint64_t stated = ZSTD_getFrameContentSize(stored.data(), stored.size());
  const bool known = stated != ZSTD_CONTENTSIZE_UNKNOWN;
  uint64_t room = known ? stated : std::min<uint64_t>(8 * stored.size(), limit);
  while (room <= limit) {
    out.resize(static_cast<size_t>(room));
    const size_t size =
        ZSTD_decompressDCtx(context_.get(), out.data(), out.size(), stored.data(), stored.size());
    if (ZSTD_isError(size) == 0) return out.resize(size);
    if (known || ZSTD_getErrorCode(size) != ZSTD_error_dstSize_tooSmall) {
      throw Error("it fails its checksum");
    }
    if (room == limit) break;
    room = std::min<uint64_t>(4 * room, limit);
  }
  throw Error("it would expand past the limit of " + FormatSize(limit));
}

}  // namespace kmem
