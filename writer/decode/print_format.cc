#include "kmem/writer/decode/print_format.h"

#include <algorithm>
#include <string>

#include "kmem/format/bytes.h"
#include "kmem/format/text.h"
#include "kmem/writer/decode/c_type.h"

namespace kmem {
namespace {

// Removes a comma-separated list from `text`, through the bracket that closes it if there is one.
std::vector<std::string_view> TakeArguments(std::string_view& text) {
  std::vector<std::string_view> arguments;
  size_t start = 0;
  size_t at = 0;
  bool in_string = false;
  for (size_t depth = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (in_string) {
      if (c == '\\' && at + 1 < text.size()) ++at;
      in_string = c != '"';
    } else if (c == '"') {
      in_string = true;
    } else if (c == '(' || c == '{') {
      ++depth;
    } else if (c == ')' || c == '}') {
      if (depth-- == 0) break;
    } else if (c == ',' && depth == 0) {
      arguments.push_back(Trim(text.substr(start, at - start)));
      start = at + 1;
    }
  }
  arguments.push_back(Trim(text.substr(start, at - start)));
  text.remove_prefix(std::min(at + 1, text.size()));
  return arguments;
}

// The string that `text` starts with. Adjacent literals are one, as in C.
std::optional<std::string> LeadingStringLiteral(std::string_view text) {
  std::optional<std::string> joined;
  for (text = Trim(text); text.starts_with('"'); text = Trim(text)) {
    const size_t end = text.find('"', 1);
    if (end == std::string_view::npos) return std::nullopt;
    if (!joined) joined.emplace();
    joined->append(text.substr(1, end - 1));
    text.remove_prefix(end + 1);
  }
  return joined;
}

// The integer field that `expression` is, give or take casts and parentheses.
Field* PlainFieldOf(std::string_view expression, std::vector<Field>& fields) {
  constexpr std::string_view kRecord = "REC->";
  const size_t at = expression.find(kRecord);
  if (at == std::string_view::npos) return nullptr;
  if (expression.substr(0, at).find_first_of("+-&|^~<>!?/%") != std::string_view::npos) {
    return nullptr;
  }
  expression.remove_prefix(at + kRecord.size());
  const std::string_view name = TakeIdentifier(expression);
  if (expression.find_first_not_of(") ") != std::string_view::npos) return nullptr;
  const auto field = std::find_if(fields.begin(), fields.end(),
                                  [&](const Field& each) { return each.name == name; });
  return field != fields.end() && field->is_integer() ? &*field : nullptr;
}

struct TableContext {
  uint32_t word_bytes;
  const EnumLookup& lookup;
  uint32_t value_bytes;  // Of the type in which the kernel compares.
  bool is_signed;
};

// Each of `items` is "{VALUE, "NAME"}". One without a name ends the table, as in the kernel.
std::optional<std::vector<ValueNames::Entry>> EvaluateTable(
    const std::vector<std::string_view>& items, const TableContext& context) {
  std::vector<ValueNames::Entry> entries;
  for (std::string_view item : items) {
    if (item.empty()) continue;
    if (!item.starts_with('{')) return std::nullopt;
    item.remove_prefix(1);
    const std::vector<std::string_view> parts = TakeArguments(item);
    std::optional<std::string> name = LeadingStringLiteral(parts.back());
    if (!name) break;
    const auto value = EvaluateConstant(parts.front(), context.word_bytes, context.lookup);
    if (!value) return std::nullopt;
    entries.push_back({context.is_signed ? SignExtend(*value, context.value_bytes)
                                         : *value & AllOnes(context.value_bytes),
                       std::move(*name)});
  }
  return entries;
}

// `rest` follows the name of a function that starts with "__print_". False if its table is needed
// and cannot be evaluated.
bool ApplyPrintCall(std::string_view function, std::string_view& rest, uint32_t word_bytes,
                    const EnumLookup& lookup, std::vector<Field>& fields) {
  ValueNames names;
  names.flags = function.starts_with("__print_flags");
  if ((!names.flags && !function.starts_with("__print_symbolic")) || !rest.starts_with('(')) {
    return true;
  }
  rest.remove_prefix(1);
  std::vector<std::string_view> arguments = TakeArguments(rest);
  const std::ptrdiff_t before_table = names.flags ? 2 : 1;
  Field* field = PlainFieldOf(arguments.front(), fields);
  if (field == nullptr || field->names || std::ssize(arguments) < before_table) return true;

  if (names.flags) {
    names.separator = LeadingStringLiteral(arguments[1]).value_or("|");
    // REC->flags ? __print_flags(...) : "none"
    const std::string_view after = Trim(rest);
    if (after.starts_with(':')) names.zero = LeadingStringLiteral(after.substr(1)).value_or("");
  }
  arguments.erase(arguments.begin(), arguments.begin() + before_table);
  auto entries =
      EvaluateTable(arguments, {word_bytes, lookup, function.ends_with("_u64") ? 8 : word_bytes,
                                field->kind == FieldKind::kSigned});
  if (entries) names.entries = std::move(*entries);
  field->names = std::move(names);
  return entries.has_value();
}

}  // namespace

bool ApplyPrintFormat(std::string_view print_format, uint32_t word_bytes, const EnumLookup& lookup,
                      std::vector<Field>& fields) {
  std::string_view rest = print_format;
  for (const std::string_view argument : TakeArguments(rest)) {
    Field* field = argument.starts_with("(void *)") ? PlainFieldOf(argument, fields) : nullptr;
    if (field != nullptr) field->is_pointer = true;
  }

  bool evaluated = true;
  rest = print_format;
  for (size_t at = rest.find("__print_"); at != std::string_view::npos;
       at = rest.find("__print_")) {
    rest.remove_prefix(at);
    const std::string_view function = TakeIdentifier(rest);
    if (!ApplyPrintCall(function, rest, word_bytes, lookup, fields)) evaluated = false;
  }
  return evaluated;
}

std::optional<uint64_t> PrintedConstant(std::string_view print_format, std::string_view label,
                                        uint32_t word_bytes) {
  const std::vector<std::string_view> arguments = TakeArguments(print_format);
  const std::string_view text = arguments.front();
  const size_t at = text.find(" " + std::string(label) + "=%");
  if (at == std::string_view::npos) return std::nullopt;
  const size_t index = 1 + static_cast<size_t>(std::count(text.begin(), text.begin() + at, '%'));
  if (index >= arguments.size()) return std::nullopt;
  return EvaluateConstant(arguments[index], word_bytes);
}

}  // namespace kmem
