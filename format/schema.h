#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kmem {

// Names for a field's values, already evaluated: the kernel's __print_flags or __print_symbolic.
struct ValueNames {
  struct Entry {
    uint64_t value = 0;
    std::string name;

    bool operator==(const Entry&) const = default;
  };

  bool flags = true;  // Entries are masks, tried in order. Otherwise one must match exactly.
  std::string separator = "|";
  std::string zero;  // What the kernel prints when no flag is set: "none".
  std::vector<Entry> entries;

  // The text that the kernel would print. What has no name is shown in hex.
  std::string Format(uint64_t value) const;
  bool operator==(const ValueNames&) const = default;
};

enum class FieldKind {
  kUnsigned,
  kSigned,  // Sign-extended to 64 bits.
  // The value of each kind below indexes Batch::strings.
  kString,
  kBytes,
  kUnsignedArray,  // Each element widened to 8 bytes, little-endian.
  kSignedArray,
};

struct Field {
  std::string name;
  FieldKind kind = FieldKind::kUnsigned;
  uint32_t size = 8;        // Bytes on the target, of the integer or of one array element.
  std::string type;         // The C type, for people.
  bool is_pointer = false;  // An address of data or code, shown in hex.
  std::optional<ValueNames> names;

  bool is_integer() const { return kind == FieldKind::kUnsigned || kind == FieldKind::kSigned; }
  bool operator==(const Field&) const = default;
};

using SchemaId = uint32_t;

// One kind of event. A sample that is no tracepoint ("page-faults", "cycles") has whichever of
// these fields were recorded: ip, cpumode (perf's: 1 kernel, 2 user), addr, phys_addr, period,
// weight, weight2, weight3, data_src.
struct Schema {
  SchemaId id = 0;   // Unique in a capture, and below 65,536.
  std::string name;  // "kmem:kmalloc"
  bool is_tracepoint = true;
  std::vector<Field> fields;
  // The integer field that seldom repeats (ptr, pfn, page, addr). It is kept in Event::address.
  std::optional<uint32_t> address_field;

  std::optional<uint32_t> FieldIndex(std::string_view field_name) const;
  // The same, but empty for a field that is no integer.
  std::optional<uint32_t> IntegerFieldIndex(std::string_view field_name) const;
  bool operator==(const Schema&) const = default;
};

// The field of `fields` that is best kept in Event::address, if any.
std::optional<uint32_t> ChooseAddressField(const std::vector<Field>& fields);

// Throws Error if the schema passes a limit, or has an address field that the format forbids.
void CheckSchema(const Schema& schema);

class SchemaSet {
 public:
  // Replaces any schema with the same id, and invalidates pointers from Find.
  void Add(Schema schema);
  const Schema* Find(SchemaId id) const {
    return id < position_.size() && position_[id] != 0 ? &all_[position_[id] - 1] : nullptr;
  }
  const std::vector<Schema>& all() const { return all_; }

 private:
  std::vector<Schema> all_;
  std::vector<uint32_t> position_;  // By id: one more than the index in all_, or 0.
};

}  // namespace kmem
