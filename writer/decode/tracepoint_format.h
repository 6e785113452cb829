#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/bytes.h"
#include "kmem/format/error.h"
#include "kmem/format/schema.h"
#include "kmem/writer/decode/c_expression.h"
#include "kmem/writer/decode/event_parts.h"

namespace kmem {

// A "field:" line of a tracefs `format` or `header_page` file.
struct FormatField {
  std::string name;
  std::string type;  // "unsigned long", "char[16]", "__data_loc char[]"
  uint32_t offset = 0;
  uint32_t size = 0;
  bool is_signed = false;
};

// Every such line of `text`. Throws Error for one that is malformed.
std::vector<FormatField> ParseFormatFields(std::string_view text);

// A tracefs `format` file, ready to decode the tracepoint's raw payloads.
class TracepointFormat {
 public:
  // `system` is the folder above the event's: "kmem". Throws Error if `text` is no format.
  TracepointFormat(std::string_view system, std::string_view text, SchemaId id, KernelAbi abi,
                   const EnumLookup& lookup = {});

  // The kernel's number: a payload's common_type, and perf_event_attr::config.
  uint32_t type_id() const { return type_id_; }
  // Every field but common_type and common_pid.
  const Schema& schema() const { return schema_; }
  // Set if a table of names could not be evaluated. Its text is the same for every format with
  // that fault, so that AddNotice keeps one.
  const std::optional<Notice>& notice() const { return notice_; }
  // Only mm_page_alloc_extfrag tells it, and only where it is a constant.
  std::optional<uint32_t> pageblock_order() const { return pageblock_order_; }

  // Sets parts.values and parts.strings, which may point into `payload`. False if the payload is
  // too short for its fields.
  bool Decode(std::string_view payload, EventParts& parts) const;
  // The thread of a payload that has fixed_bytes.
  int32_t CommonPid(std::string_view payload) const;

  // Of the fields that have a fixed place. No payload is shorter.
  size_t fixed_bytes() const { return fixed_bytes_; }
  // Clears the bytes of `mask`, which lies over a payload, that Decode ignores or that hold the
  // address field. Payloads that agree in the others decode alike.
  void MaskVaryingBytes(std::span<char> mask) const;
  // The address field, or 0, of a payload that has fixed_bytes.
  uint64_t Address(std::string_view payload) const {
    return address_.size != 0 ? address_.Read(payload, abi_.byte_order) : 0;
  }

 private:
  enum class Place : uint8_t { kFixed, kDataLoc, kRelLoc, kRest };
  struct IntegerSlot {
    uint32_t field;
    uint32_t offset;
    uint32_t size;
    uint64_t sign_bit;  // 0 if unsigned.

    uint64_t Read(std::string_view payload, ByteOrder order) const {
      return (LoadUnsigned(payload.data() + offset, size, order) ^ sign_bit) - sign_bit;
    }
  };
  struct SequenceSlot {
    uint32_t field;
    uint32_t offset;
    uint32_t size;
    Place place;
  };

  void AddField(const FormatField& declared);
  std::optional<std::string_view> Locate(const SequenceSlot& slot, std::string_view payload) const;
  bool DecodeSequences(std::string_view payload, EventParts& parts) const;

  KernelAbi abi_;
  uint32_t type_id_ = 0;
  Schema schema_;
  std::optional<Notice> notice_;
  std::optional<uint32_t> pageblock_order_;
  std::vector<IntegerSlot> integers_;
  std::vector<SequenceSlot> sequences_;
  IntegerSlot address_{};
  std::optional<uint32_t> pid_offset_;
  size_t fixed_bytes_ = 0;
};

}  // namespace kmem
