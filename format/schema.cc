#include "kmem/format/schema.h"

#include "kmem/format/error.h"
#include "kmem/format/limits.h"
#include "kmem/format/text.h"

namespace kmem {

std::string ValueNames::Format(uint64_t value) const {
  if (!flags) {
    for (const Entry& entry : entries) {
      if (entry.value == value) return entry.name;
    }
    return Hex(value);
  }
  if (value == 0) return zero;
  std::string text;
  const auto append = [&](const std::string& name) {
    if (!text.empty()) text += separator;
    text += name;
  };
  for (const Entry& entry : entries) {
    // As in the kernel, a mask of 0 matches for as long as any bit is left.
    if (value == 0) break;
    if ((value & entry.value) != entry.value) continue;
    append(entry.name);
    value &= ~entry.value;
  }
  if (value != 0) append(Hex(value));
  return text;
}

std::optional<uint32_t> Schema::FieldIndex(std::string_view field_name) const {
  for (uint32_t i = 0; i < fields.size(); ++i) {
    if (fields[i].name == field_name) return i;
  }
  return std::nullopt;
}

std::optional<uint32_t> Schema::IntegerFieldIndex(std::string_view field_name) const {
  const std::optional<uint32_t> index = FieldIndex(field_name);
  return index && fields[*index].is_integer() ? index : std::nullopt;
}

std::optional<uint32_t> ChooseAddressField(const std::vector<Field>& fields) {
  for (const std::string_view name :
       {"ptr", "pfn", "page", "addr", "address", "va_start", "skbaddr", "ip"}) {
    for (uint32_t i = 0; i < fields.size(); ++i) {
      if (fields[i].name == name && fields[i].is_integer()) return i;
    }
  }
  return std::nullopt;
}

void CheckSchema(const Schema& schema) {
  if (schema.id >= limits::kSchemas || schema.fields.size() > limits::kFields) {
    throw Error("the event " + schema.name + " passes the limit on schema ids or on fields");
  }
  if (schema.address_field && (*schema.address_field >= schema.fields.size() ||
                               !schema.fields[*schema.address_field].is_integer())) {
    throw Error("the address field of the event " + schema.name + " is no integer field");
  }
  // Analysis reads these once for each shape.
  for (const std::string_view name :
       {"call_site", "bytes_req", "bytes_alloc", "gfp_flags", "node", "order", "migratetype"}) {
    if (schema.address_field && schema.fields[*schema.address_field].name == name) {
      throw Error("the address field of the event " + schema.name + " must not be " +
                  std::string(name));
    }
  }
}

void SchemaSet::Add(Schema schema) {
  CheckSchema(schema);
  if (schema.id >= position_.size()) position_.resize(schema.id + 1);
  uint32_t& position = position_[schema.id];
  if (position == 0) {
    all_.emplace_back();
    position = static_cast<uint32_t>(all_.size());
  }
  all_[position - 1] = std::move(schema);
}

}  // namespace kmem
