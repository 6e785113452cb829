#pragma once

#include <memory>
#include <string>
#include <string_view>

struct ZSTD_DCtx_s;

namespace kmem {

// Unpacks zstd that comes in pieces, a little at a time.
class ZstdStream {
 public:
  ZstdStream();

  // `bytes` must last until AppendSome returns false.
  void Feed(std::string_view bytes) { input_ = bytes; }
  // False when what was fed yields no more.
  bool AppendSome(std::string& out);

  // The stream is damaged, and yields nothing from here on.
  bool failed() const { return failed_; }
  void Abandon() { failed_ = true; }

 private:
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> context_;
  std::string buffer_;
  std::string_view input_;
  bool failed_ = false;
};

}  // namespace kmem
