#include "kmem/writer/decode/c_type.h"

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {
namespace {

std::optional<CIntegerType> ParseKernelTypedef(std::string_view name, uint32_t word_bytes) {
  if (name.starts_with("__")) name.remove_prefix(2);
  if (name == "gfp_t" || name == "slab_flags_t" || name == "isolate_mode_t" || name == "fmode_t" ||
      name == "blk_opf_t" || name == "dev_t") {
    return CIntegerType{4, false};
  }
  if (name == "pid_t") return CIntegerType{4, true};
  if (name == "bool" || name == "_Bool") return CIntegerType{1, false};
  if (name == "size_t" || name == "vm_flags_t") return CIntegerType{word_bytes, false};
  if (name == "ssize_t") return CIntegerType{word_bytes, true};

  // u32, s8, uint64_t, int16_t
  const size_t digits = std::min(name.find_first_of("1368"), name.size());
  const std::string_view stem = name.substr(0, digits);
  if (stem != "u" && stem != "s" && stem != "uint" && stem != "int") return std::nullopt;
  if (name.ends_with("_t")) name.remove_suffix(2);
  const uint64_t bits = ParseDecimal(name.substr(std::min(digits, name.size()))).value_or(0);
  if (bits != 8 && bits != 16 && bits != 32 && bits != 64) return std::nullopt;
  return CIntegerType{static_cast<uint32_t>(bits / 8), !stem.starts_with('u')};
}

}  // namespace

std::optional<CIntegerType> ParseCType(std::string_view name, uint32_t word_bytes) {
  if (Trim(name).ends_with('*')) return CIntegerType{word_bytes, false};
  std::optional<CIntegerType> type;
  int longs = 0;
  while (!Trim(name).empty()) {
    const std::string_view word = TakeIdentifier(name);
    if (word == "const" || word == "volatile") continue;
    if (!type) type.emplace();
    if (word == "unsigned") {
      type->is_signed = false;
    } else if (word == "long") {
      type->size = ++longs == 1 ? word_bytes : 8;
    } else if (word == "short" || word == "char") {
      type->size = word == "short" ? 2 : 1;
    } else if (word != "int" && word != "signed") {
      type = ParseKernelTypedef(word, word_bytes);
      if (!type) return std::nullopt;
    }
  }
  return type;
}

std::string_view TakeIdentifier(std::string_view& text) {
  text = Trim(text);
  const auto* end = std::find_if(text.begin(), text.end(), [](char c) {
    return c != '_' && (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z');
  });
  const std::string_view word = text.substr(0, static_cast<size_t>(end - text.begin()));
  text.remove_prefix(word.size());
  return word;
}

}  // namespace kmem
