#include "kmem/cli/export/thrift_struct.h"

#include <algorithm>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

namespace kmem {

void AppendUleb128(std::string& out, uint64_t value) {
  protozero::add_varint_to_buffer(&out, value);
}

void AppendZigzag(std::string& out, int64_t value) {
  AppendUleb128(out, protozero::encode_zigzag64(value));
}

void ThriftStruct::BeginField(int field, Type type) {
  bytes_ += static_cast<char>((field - last_field_) << 4 | type);
  last_field_ = field;
}

void ThriftStruct::BeginList(int field, Type type, size_t count) {
  constexpr size_t kCountFollows = 15;
  BeginField(field, kList);
  bytes_ += static_cast<char>(std::min(count, kCountFollows) << 4 | type);
  if (count >= kCountFollows) AppendUleb128(bytes_, count);
}

ThriftStruct& ThriftStruct::I32(int field, int64_t value) {
  BeginField(field, kI32);
  AppendZigzag(bytes_, value);
  return *this;
}

ThriftStruct& ThriftStruct::I64(int field, int64_t value) {
  BeginField(field, kI64);
  AppendZigzag(bytes_, value);
  return *this;
}

ThriftStruct& ThriftStruct::Binary(int field, std::string_view bytes) {
  BeginField(field, kBinary);
  AppendUleb128(bytes_, bytes.size());
  bytes_ += bytes;
  return *this;
}

ThriftStruct& ThriftStruct::Struct(int field, const ThriftStruct& value) {
  BeginField(field, kStruct);
  bytes_ += value.Encoded();
  return *this;
}

ThriftStruct& ThriftStruct::I32List(int field, std::span<const int32_t> values) {
  BeginList(field, kI32, values.size());
  for (const int32_t value : values) AppendZigzag(bytes_, value);
  return *this;
}

ThriftStruct& ThriftStruct::BinaryList(int field, std::span<const std::string> values) {
  BeginList(field, kBinary, values.size());
  for (const std::string& value : values) {
    AppendUleb128(bytes_, value.size());
    bytes_ += value;
  }
  return *this;
}

ThriftStruct& ThriftStruct::StructList(int field, std::span<const ThriftStruct> values) {
  BeginList(field, kStruct, values.size());
  for (const ThriftStruct& value : values) bytes_ += value.Encoded();
  return *this;
}

}  // namespace kmem
