#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct ZSTD_DCtx_s;

namespace kmem {

// Unpacks zstd that comes in pieces, a little at a time.
class ZstdStream {
 public:
  enum class Failure { kNone, kDamaged, kWindowTooLarge, kNoMemory };

  // A frame may refer 2^window_log bytes back, and takes as much memory if it is that long.
  explicit ZstdStream(int window_log = 27);

  // `bytes` must last until AppendSome returns false.
  void Feed(std::string_view bytes) { input_ = bytes; }
  // False when what was fed yields no more.
  bool AppendSome(std::string& out);
  bool within_frame() const { return within_frame_; }

  // After a failure the stream yields nothing.
  Failure failure() const { return failure_; }
  bool failed() const { return failure_ != Failure::kNone; }
  void Abandon() { failure_ = Failure::kDamaged; }

 private:
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> context_;
  std::string buffer_;
  std::string_view input_;
  bool within_frame_ = false;
  Failure failure_ = Failure::kNone;
};

}  // namespace kmem
