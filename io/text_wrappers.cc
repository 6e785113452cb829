#include "kmem/io/text_wrappers.h"

#include <fmt/core.h>
#include <zlib.h>

#include <memory>
#include <string>

#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

constexpr size_t kUnwrapStepBytes = size_t{1} << 16;
constexpr size_t kLongestEscape = 80;

// `take` moves one character or escape from its first argument to its second, and gives false at
// the end of the text.
template <typename Take>
Input Unescape(const InputFile& file, uint64_t offset, Take take) {
  UniqueFd copy = MakeTemporaryFile();
  for (bool more = true; more;) {
    const std::string piece = file.Read(offset, kUnwrapStepBytes);
    const size_t kept = piece.size() == kUnwrapStepBytes ? kLongestEscape : 0;
    std::string_view rest = piece;
    std::string text;
    while (more && rest.size() > kept) more = take(rest, text);
    WriteAll(copy.get(), text, TemporaryCopyName(file.name()));
    offset += piece.size() - rest.size();
    more = more && kept != 0;
  }
  return {InputFile(std::move(copy), file.name())};
}

bool TakeJsonCharacter(std::string_view& rest, std::string& text) {
  if (rest.front() == '"') return false;
  size_t length = 1;
  char character = rest.front();
  if (rest.starts_with("\\u")) {
    if (const uint64_t code = ParseHex(rest.substr(2, 4)).value_or(0x80);
        rest.size() >= 6 && code < 0x80) {
      length = 6;
      character = static_cast<char>(code);
    }
  } else if (character == '\\' && rest.size() >= 2) {
    length = 2;
    const size_t control = std::string_view("nrt").find(rest[1]);
    character = control != std::string_view::npos ? "\n\r\t"[control] : rest[1];
  }
  text += character;
  rest.remove_prefix(length);
  return true;
}

bool TakeQuotedPrintable(std::string_view& rest, std::string& text) {
  // A soft line break, which may have been padded on its way.
  if (rest.front() == '=') {
    const size_t end = rest.substr(0, kLongestEscape - 1).find_first_not_of(" \t", 1);
    if (end != std::string_view::npos && (rest[end] == '\n' || rest[end] == '\r')) {
      rest.remove_prefix(end + (rest.substr(end, 2) == "\r\n" ? 2 : 1));
      return true;
    }
  }
  const std::optional<uint64_t> code =
      rest.front() == '=' && rest.size() >= 3 ? ParseHex(rest.substr(1, 2)) : std::nullopt;
  text += code ? static_cast<char>(*code) : rest.front();
  rest.remove_prefix(code ? 3 : 1);
  return true;
}

}  // namespace

Input FromZlib(const InputFile& file, uint64_t offset) {
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ender(&stream, inflateEnd);
  const uint64_t limit = limits::kUnpackedBytes + limits::kUnpackedRatio * file.size();
  UniqueFd copy = MakeTemporaryFile();
  std::string packed;
  std::string text(kUnwrapStepBytes, '\0');
  uint64_t size = 0;
  int status = Z_OK;
  while (status == Z_OK) {
    if (stream.avail_in == 0) {
      packed = file.Read(offset, kUnwrapStepBytes);
      offset += packed.size();
      stream.next_in = reinterpret_cast<Bytef*>(packed.data());
      stream.avail_in = static_cast<uInt>(packed.size());
    }
    stream.next_out = reinterpret_cast<Bytef*>(text.data());
    stream.avail_out = static_cast<uInt>(text.size());
    status = inflate(&stream, Z_NO_FLUSH);
    const size_t count = text.size() - stream.avail_out;
    size += count;
    if (size > limit) {
      throw Error(fmt::format("{}: expands past the limit of {}; if that is right, unpack it first",
                              file.name(), FormatSize(limit)));
    }
    WriteAll(copy.get(), {text.data(), count}, TemporaryCopyName(file.name()));
  }
  Input input{InputFile(std::move(copy), file.name())};
  if (status != Z_STREAM_END) {
    input.damage = Notice{"input_damaged",
                          fmt::format("its zlib compression is cut or damaged, and the {} that "
                                      "unpacked may be wrong too",
                                      FormatSize(size))};
  }
  return input;
}

Input FromJsonString(const InputFile& file, uint64_t offset) {
  return Unescape(file, offset, TakeJsonCharacter);
}

Input FromQuotedPrintable(const InputFile& file) { return Unescape(file, 0, TakeQuotedPrintable); }

}  // namespace kmem
