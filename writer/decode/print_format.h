#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kmem/format/schema.h"
#include "kmem/writer/decode/c_expression.h"

// What a tracepoint's "print fmt:" says about its fields. Only constants are evaluated: the rest
// of a print format may name the kernel's variables, or be any C at all.
namespace kmem {

// Sets `names` and `is_pointer` of the fields that `print_format` prints so. Returns false if a
// table could not be evaluated; its field then has a table with no entries, which prints as hex.
bool ApplyPrintFormat(std::string_view print_format, uint32_t word_bytes, const EnumLookup& lookup,
                      std::vector<Field>& fields);

// The constant that is printed after "LABEL=".
std::optional<uint64_t> PrintedConstant(std::string_view print_format, std::string_view label,
                                        uint32_t word_bytes);

}  // namespace kmem
