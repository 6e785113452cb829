#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace kmem {

// Encodes a struct in Thrift's compact protocol, as Parquet's headers and footers are. Fields must
// be added in the order of their numbers, with steps of at most 15.
class ThriftStruct {
 public:
  ThriftStruct& I32(int field, int64_t value);  // Or an enum.
  ThriftStruct& I64(int field, int64_t value);
  ThriftStruct& Binary(int field, std::string_view bytes);
  ThriftStruct& Struct(int field, const ThriftStruct& value);
  ThriftStruct& I32List(int field, std::span<const int32_t> values);
  ThriftStruct& BinaryList(int field, std::span<const std::string> values);
  ThriftStruct& StructList(int field, std::span<const ThriftStruct> values);

  std::string Encoded() const { return bytes_ + '\0'; }

 private:
  enum Type : uint8_t { kI32 = 5, kI64 = 6, kBinary = 8, kList = 9, kStruct = 12 };

  void BeginField(int field, Type type);
  void BeginList(int field, Type type, size_t count);

  std::string bytes_;
  int last_field_ = 0;
};

// Parquet's pages write numbers as Thrift does.
void AppendUleb128(std::string& out, uint64_t value);
void AppendZigzag(std::string& out, int64_t value);

}  // namespace kmem
