#include "kmem/cli/export/html_text.h"

#include "kmem/cli/render/escape.h"
#include "kmem/cli/render/utf8.h"

namespace kmem {

std::string HtmlName(std::string_view text) {
  constexpr size_t kLongest = 240;
  return ShortenToWidth(EscapeForTerminal(text), kLongest);
}

std::string HtmlProse(std::string_view text) {
  constexpr size_t kLongest = 4000;
  return ShortenToWidth(EscapeForTerminal(text), kLongest);
}

Value HtmlValue(const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value.data)) return HtmlProse(*text);
  Value copy = value;
  if (auto* list = std::get_if<Value::List>(&copy.data)) {
    for (Value& item : *list) item = HtmlValue(item);
  } else if (auto* object = std::get_if<Value::Object>(&copy.data)) {
    for (auto& member : *object) member.second = HtmlValue(member.second);
  }
  return copy;
}

Value HtmlTime(uint64_t time_ns) { return std::to_string(time_ns); }

}  // namespace kmem
