#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "kmem/format/bytes.h"

// Windows shells save redirected text as UTF-16.
namespace kmem {

// Empty unless `text` starts with a UTF-16 byte-order mark.
std::optional<ByteOrder> Utf16Order(std::string_view text);

std::string Utf16ToUtf8(std::string_view bytes, ByteOrder order);

}  // namespace kmem
