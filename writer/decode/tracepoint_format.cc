#include "kmem/writer/decode/tracepoint_format.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/format/bytes.h"
#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/writer/decode/c_type.h"
#include "kmem/writer/decode/print_format.h"

namespace kmem {
namespace {

constexpr uint64_t kMaxFieldExtent = 1 << 24;  // Of an offset or a size.
constexpr size_t kMaxSequenceBytes = 1 << 20;  // Of one event, whose fields may overlap.

// What follows `label` on the first line that starts with it.
std::optional<std::string_view> LabelledText(std::string_view text, std::string_view label) {
  LineReader lines(text);
  while (const auto line = lines.Next()) {
    if (line->starts_with(label)) return Trim(line->substr(label.size()));
  }
  return std::nullopt;
}

// "unsigned long caller[8]" has the name "caller" and the type "unsigned long[8]".
FormatField SplitDeclaration(std::string_view declaration) {
  std::string_view bounds;
  if (declaration.ends_with(']')) {
    const size_t empty = declaration.find("[] ");  // Part of the type: "__data_loc char[] name".
    const size_t open = declaration.find('[', empty == std::string_view::npos ? 0 : empty + 1);
    bounds = declaration.substr(std::min(open, declaration.size()));
    declaration = Trim(declaration.substr(0, open));
  }
  const size_t name_at = declaration.find_last_of(" *") + 1;
  return {.name = std::string(declaration.substr(name_at)),
          .type = std::string(Trim(declaration.substr(0, name_at))).append(bounds)};
}

FormatField ParseFieldLine(std::string_view line) {
  const std::vector<std::string_view> parts = Split(line.substr(line.find(':') + 1), ';');
  FormatField field = SplitDeclaration(parts.empty() ? "" : Trim(parts.front()));
  const auto number = [&](std::string_view label) -> std::optional<uint64_t> {
    for (const std::string_view part : parts) {
      if (const auto text = LabelledText(part, label)) return ParseDecimal(*text);
    }
    return std::nullopt;
  };
  const uint64_t offset = number("offset:").value_or(kMaxFieldExtent);
  const uint64_t size = number("size:").value_or(kMaxFieldExtent);
  if (field.name.empty() || offset >= kMaxFieldExtent || size >= kMaxFieldExtent) {
    throw Error("a tracepoint format has a field without a name, an offset or a size");
  }
  field.offset = static_cast<uint32_t>(offset);
  field.size = static_cast<uint32_t>(size);
  // Formats before 2.6.33 do not say.
  const bool signed_type = ParseCType(field.type, 8).value_or(CIntegerType{4, false}).is_signed;
  field.is_signed = number("signed:").value_or(signed_type ? 1 : 0) != 0;
  return field;
}

bool IsIntegerSize(uint64_t size) { return size == 1 || size == 2 || size == 4 || size == 8; }

bool IsPointerField(const FormatField& field) {
  return field.type.find('*') != std::string::npos || field.name == "call_site" ||
         field.name == "ptr" || field.name == "page" || field.name == "ip" ||
         field.name.ends_with("_ip");
}

// Sets the kind and size of a field that is no single integer. `type` is without "__data_loc".
void DescribeSequence(std::string_view type, const FormatField& declared, uint32_t word_bytes,
                      Field& field) {
  const size_t open = std::min(type.find('['), type.size());
  const std::string_view element = Trim(type.substr(0, open));
  field.size = 1;
  if (element.empty() || element == "char" || element == "const char") {
    field.kind = FieldKind::kString;
    return;
  }
  uint64_t size = ParseCType(element, word_bytes).value_or(CIntegerType{1, false}).size;
  if (open < type.size()) {
    const uint64_t count = ParseDecimal(type.substr(open + 1, type.size() - open - 2)).value_or(0);
    if (count != 0 && declared.size % count == 0) size = declared.size / count;
  }
  if (size == 1 || !IsIntegerSize(size)) {
    field.kind = FieldKind::kBytes;
    return;
  }
  field.kind = declared.is_signed ? FieldKind::kSignedArray : FieldKind::kUnsignedArray;
  field.size = static_cast<uint32_t>(size);
}

void AppendWidened(std::string_view bytes, const Field& field, ByteOrder order, std::string& out) {
  for (; bytes.size() >= field.size; bytes.remove_prefix(field.size)) {
    uint64_t value = LoadUnsigned(bytes.data(), field.size, order);
    if (field.kind == FieldKind::kSignedArray) value = SignExtend(value, field.size);
    for (int shift = 0; shift < 64; shift += 8) out.push_back(static_cast<char>(value >> shift));
  }
}

}  // namespace

std::vector<FormatField> ParseFormatFields(std::string_view text) {
  std::vector<FormatField> fields;
  LineReader lines(text);
  while (const auto line = lines.Next()) {
    if (line->starts_with("print fmt:")) break;
    if (!line->starts_with("field:") && !line->starts_with("field special:")) continue;
    if (fields.size() == limits::kFields) throw Error("a tracepoint format has too many fields");
    fields.push_back(ParseFieldLine(*line));
  }
  return fields;
}

TracepointFormat::TracepointFormat(std::string_view system, std::string_view text, SchemaId id,
                                   KernelAbi abi, const EnumLookup& lookup)
    : abi_(abi) {
  const std::string_view name = LabelledText(text, "name:").value_or("");
  const std::optional<uint64_t> type_id = ParseDecimal(LabelledText(text, "ID:").value_or(""));
  if (name.empty() || !type_id || *type_id > UINT32_MAX) {
    throw Error("a tracepoint format lacks its \"name:\" or \"ID:\" line");
  }
  type_id_ = static_cast<uint32_t>(*type_id);
  schema_.id = id;
  schema_.name = fmt::format("{}:{}", system, name);
  for (const FormatField& declared : ParseFormatFields(text)) AddField(declared);

  const std::string_view print_format = LabelledText(text, "print fmt:").value_or("");
  if (!ApplyPrintFormat(print_format, abi.word_bytes, lookup, schema_.fields)) {
    notice_ = Notice{"unresolved_flag_names",
                     "this kernel's tracepoint formats name constants without giving their "
                     "values, so some flags are shown in hex; no total is affected"};
  }
  if (name == "mm_page_alloc_extfrag") {
    const auto order = PrintedConstant(print_format, "pageblock_order", abi.word_bytes);
    if (order && *order < 32) pageblock_order_ = static_cast<uint32_t>(*order);
  }
  schema_.address_field = ChooseAddressField(schema_.fields);
  for (const IntegerSlot& slot : integers_) {
    if (slot.field == schema_.address_field) address_ = slot;
  }
}

void TracepointFormat::AddField(const FormatField& declared) {
  fixed_bytes_ = std::max<size_t>(fixed_bytes_, declared.offset + declared.size);
  if (declared.name == "common_pid" && declared.size == 4) pid_offset_ = declared.offset;
  if (declared.name == "common_type" || declared.name == "common_pid" ||
      declared.name == "common_padding") {
    return;
  }

  std::string_view type = declared.type;
  Place place = declared.size == 0 ? Place::kRest : Place::kFixed;
  if (declared.size == 4 && (type.starts_with("__data_loc") || type.starts_with("__rel_loc"))) {
    place = TakeWord(type) == "__rel_loc" ? Place::kRelLoc : Place::kDataLoc;
  }

  const auto index = static_cast<uint32_t>(schema_.fields.size());
  Field field{.name = declared.name, .size = declared.size, .type = declared.type};
  if (place == Place::kFixed && !type.ends_with(']') && IsIntegerSize(declared.size)) {
    field.is_pointer = declared.size >= 4 && IsPointerField(declared);
    const bool is_signed = declared.is_signed && !field.is_pointer;
    field.kind = is_signed ? FieldKind::kSigned : FieldKind::kUnsigned;
    const uint64_t sign_bit = is_signed ? uint64_t{1} << (8 * declared.size - 1) : 0;
    integers_.push_back({index, declared.offset, declared.size, sign_bit});
  } else {
    DescribeSequence(type, declared, abi_.word_bytes, field);
    sequences_.push_back({index, declared.offset, declared.size, place});
  }
  schema_.fields.push_back(std::move(field));
}

bool TracepointFormat::Decode(std::string_view payload, EventParts& parts) const {
  if (payload.size() < fixed_bytes_) return false;
  parts.values.resize(schema_.fields.size());
  uint64_t* values = parts.values.data();
  const ByteOrder order = abi_.byte_order;
  for (const IntegerSlot& slot : integers_) values[slot.field] = slot.Read(payload, order);
  parts.strings.clear();
  return sequences_.empty() || DecodeSequences(payload, parts);
}

std::optional<std::string_view> TracepointFormat::Locate(const SequenceSlot& slot,
                                                         std::string_view payload) const {
  if (slot.place == Place::kFixed) return payload.substr(slot.offset, slot.size);
  if (slot.place == Place::kRest) return payload.substr(slot.offset);
  const auto location = Load<uint32_t>(payload.data() + slot.offset, abi_.byte_order);
  const size_t start = (location & 0xffff) + (slot.place == Place::kRelLoc ? slot.offset + 4 : 0);
  const size_t length = location >> 16;
  if (start + length > payload.size()) return std::nullopt;
  return payload.substr(start, length);
}

bool TracepointFormat::DecodeSequences(std::string_view payload, EventParts& parts) const {
  size_t total_bytes = 0;
  size_t widened_bytes = 0;
  for (const SequenceSlot& slot : sequences_) {
    std::optional<std::string_view> bytes = Locate(slot, payload);
    if (!bytes) return false;
    const Field& field = schema_.fields[slot.field];
    if (field.kind == FieldKind::kString) bytes = bytes->substr(0, bytes->find('\0'));
    if (field.size > 1) widened_bytes += bytes->size() / field.size * 8;
    total_bytes += bytes->size();
    if (total_bytes > kMaxSequenceBytes) return false;
    parts.values[slot.field] = parts.strings.size();
    parts.strings.push_back(*bytes);
  }

  parts.widened.clear();
  parts.widened.reserve(widened_bytes);  // So that the views into it stay valid.
  for (size_t i = 0; i < sequences_.size(); ++i) {
    const Field& field = schema_.fields[sequences_[i].field];
    if (field.size == 1) continue;
    const size_t start = parts.widened.size();
    AppendWidened(parts.strings[i], field, abi_.byte_order, parts.widened);
    parts.strings[i] = std::string_view(parts.widened).substr(start);
  }
  return true;
}

void TracepointFormat::MaskVaryingBytes(std::span<char> mask) const {
  const auto fill = [&](size_t offset, size_t size, char value) {
    for (size_t at = offset; at < std::min(offset + size, mask.size()); ++at) mask[at] = value;
  };
  fill(0, fixed_bytes_, '\0');  // Padding holds whatever an earlier event left.
  for (const IntegerSlot& slot : integers_) {
    if (slot.field != schema_.address_field) fill(slot.offset, slot.size, '\xff');
  }
  for (const SequenceSlot& slot : sequences_) {
    fill(slot.offset, slot.place == Place::kRest ? mask.size() : slot.size, '\xff');
  }
}

int32_t TracepointFormat::CommonPid(std::string_view payload) const {
  if (!pid_offset_) return kUnknownPid;
  return static_cast<int32_t>(Load<uint32_t>(payload.data() + *pid_offset_, abi_.byte_order));
}

}  // namespace kmem
