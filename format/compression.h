#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace kmem {

// Makes the checksummed zstd frames that members are stored as.
class Compressor {
 public:
  Compressor();

  // One frame of all the pieces. Each starts a new block, and so gets statistics of its own.
  std::string Compress(std::span<const std::string_view> pieces, int level);
  // The same for pieces that are made one at a time, and come to `total` bytes.
  std::string Compress(size_t total, const std::function<std::string_view()>& next_piece,
                       int level);

 private:
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> context_;
};

class Decompressor {
 public:
  Decompressor();

  // Replaces `out`. Throws Error unless `stored` is exactly one frame, with a checksum that holds
  // and at most `limit` bytes of content.
  void Decompress(std::string_view stored, size_t limit, std::string& out);

 private:
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> context_;
};

}  // namespace kmem
