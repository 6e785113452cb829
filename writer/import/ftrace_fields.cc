#include "kmem/writer/import/ftrace_fields.h"

#include <algorithm>

#include "kmem/format/limits.h"
#include "kmem/format/text.h"
#include "kmem/writer/decode/page_pairs.h"
#include "kmem/writer/import/inferred_facts.h"

namespace kmem {
namespace {

// A field that every version of a kmem event prints, and that comes late enough to show that the
// line is whole. Empty for any other event.
std::string_view LastNeededField(std::string_view event) {
  if (event == "kmalloc" || event == "kmalloc_node" || event == "kmem_cache_alloc" ||
      event == "kmem_cache_alloc_node" || event == "mm_page_alloc") {
    return "gfp_flags";
  }
  if (event == "kfree" || event == "kmem_cache_free") return "ptr";
  if (event == "mm_page_free" || event == "mm_page_free_direct") return "order";
  if (event.starts_with("mm_page_") || event == "mm_pagevec_free") return "pfn";
  return {};
}

Field PrintedFieldOf(std::string_view name) {
  Field field{.name = std::string(name), .type = "long"};
  if (name == "call_site" || name == "ptr" || name == "page") {
    field.is_pointer = true;
    field.type = "void *";
  } else if (name == "node" || name.ends_with("migratetype")) {
    field.kind = FieldKind::kSigned;
  } else if (name == "pfn" || name.starts_with("bytes_") || name.ends_with("order") ||
             name == "accounted" || name == "cold" || name == "fragmenting" ||
             name == "change_ownership" || name == "percpu_refill") {
    field.type = "unsigned long";
  } else {
    field = {.name = std::string(name), .kind = FieldKind::kString, .size = 1, .type = "char[]"};
  }
  return field;
}

std::optional<uint64_t> ParsePrintedInteger(std::string_view text) {
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  if (!text.starts_with('-')) return ParseNumber(text);
  const std::optional<uint64_t> magnitude = ParseDecimal(text.substr(1));
  return magnitude ? std::optional(0 - *magnitude) : std::nullopt;
}

}  // namespace

void FtraceFields::SplitBody(std::string_view body) {
  printed_.clear();
  // trace-cmd names the call site first, and then prints the field, which old kernels do in hex.
  std::string_view named_site;
  if (body.starts_with('(')) named_site = body.substr(1, body.find(')') - 1);
  const char* const end = body.data() + body.size();
  for (std::string_view word = TakeWord(body); !word.empty(); word = TakeWord(body)) {
    const size_t equals = word.find('=');
    if (equals == std::string_view::npos) {
      // Old kernels pad this with blanks.
      if (word == "(null)" && !printed_.empty() && printed_.back().value.empty()) {
        printed_.back().value = word;
      }
      continue;
    }
    const std::string_view value = word.substr(equals + 1);
    Printed printed{
        word.substr(0, equals), value, {value.data(), static_cast<size_t>(end - value.data())}};
    if (printed.name == "call_site" && !named_site.empty() && ParseHex(value)) {
      printed.rest = named_site;
    }
    constexpr size_t kMostFields = 32;
    if (equals != 0 && printed_.size() < kMostFields && Find(printed.name) == nullptr) {
      printed_.push_back(printed);
    }
  }
}

const FtraceFields::Printed* FtraceFields::Find(std::string_view name) const {
  const auto found = std::find_if(printed_.begin(), printed_.end(),
                                  [&](const Printed& each) { return each.name == name; });
  return found != printed_.end() ? &*found : nullptr;
}

const Schema* FtraceFields::Read(const FtraceLine& line, EventParts& parts) {
  parts.values.clear();
  parts.strings.clear();
  names_.clear();
  const std::string_view needed = LastNeededField(line.event);
  if (needed.empty()) {
    AddValue({"text", line.body}, parts);
    return SchemaFor("", line.event);
  }

  SplitBody(line.body);
  if (Find(needed) == nullptr) return nullptr;
  for (const Printed& printed : printed_) {
    if (printed.name == "page") {
      const std::optional<uint64_t> value = ReadPage(printed, line.event, names_.emplace_back());
      if (!value) return nullptr;
      parts.values.push_back(*value);
    } else if (printed.name != "pfn" && !AddValue(printed, parts)) {
      return nullptr;
    }
  }
  if (line.event == "mm_page_alloc") WatchMigrateType();
  return SchemaFor("kmem:", line.event);
}

bool FtraceFields::AddValue(const Printed& printed, EventParts& parts) {
  std::optional<uint64_t> value;
  if (printed.name == "call_site") {
    value = symbols_.AddressOf(printed.rest);
  } else if (printed.name == "ptr") {
    value = ReadSlabPointer(printed.value);
  } else if (PrintedFieldOf(printed.name).is_integer()) {
    value = ParsePrintedInteger(printed.value);
  } else if (printed.value.empty()) {
    return true;  // Some kernels blank every string when hash-ptr is off. It is unknown, not "".
  } else {
    value = parts.strings.size();
    parts.strings.push_back(printed.value);
  }
  if (!value) return false;
  names_.push_back(printed.name);
  parts.values.push_back(*value);
  return true;
}

std::optional<uint64_t> FtraceFields::ReadPointer(std::string_view text) {
  const std::optional<uint64_t> pointer = ParsePrintedPointer(text);
  if (!pointer || *pointer == 0) return pointer;
  // The kernel pads pointers to its word, and trace-cmd does not.
  const bool padded = !text.starts_with("0x") && !text.starts_with("0X");
  if (*pointer > UINT32_MAX || (padded && text.size() == 16)) word_bits_ = 64;
  if (!word_bits_ && padded && text.size() == 8) word_bits_ = 32;
  ++pointers_;
  if (*pointer % 4 != 0) ++misaligned_pointers_;
  return pointer;
}

// ZERO_SIZE_PTR is hashed like any other pointer, and is known by the allocation that returns it.
std::optional<uint64_t> FtraceFields::ReadSlabPointer(std::string_view text) {
  constexpr uint64_t kZeroSizePointer = 0x10;
  const std::optional<uint64_t> pointer = ReadPointer(text);
  if (!pointer || *pointer == 0) return pointer;
  const Printed* size = Find("bytes_alloc");
  if (size != nullptr && size->value == "0") zero_size_pointer_ = pointer;
  return pointer == zero_size_pointer_ ? kZeroSizePointer : *pointer;
}

// Of page= and pfn= one is kept, and `field` says which. The layout gives the other.
std::optional<uint64_t> FtraceFields::ReadPage(const Printed& page, std::string_view event,
                                               std::string_view& field) {
  const Printed* printed_pfn = Find("pfn");
  const std::optional<uint64_t> pfn =
      printed_pfn != nullptr ? ParseNumber(printed_pfn->value) : std::nullopt;
  const std::optional<uint64_t> address = ReadPointer(page.value);
  if (!pfn) return std::nullopt;
  // Where the event holds the pointer, trace-cmd takes mem_map for 0 and prints nonsense as pfn.
  if (address && *address != 0 && (*pfn == *address || *pfn >> 48 != 0)) {
    field = "page";
    return address;
  }
  field = "pfn";
  if (event == "mm_page_alloc" && *pfn == 0 && address == 0U) return UINT64_MAX;  // It failed.
  constexpr size_t kMostPairs = size_t{1} << 18;
  if (address && *address != 0 && pfn_of_page_.size() < kMostPairs) {
    pfn_of_page_.emplace(*address, *pfn);
  }
  return pfn;
}

void FtraceFields::WatchMigrateType() {
  const Printed* type = Find("migratetype");
  if (movable_is_one_ || type == nullptr || (type->value != "1" && type->value != "2")) return;
  const std::string_view flags = Find("gfp_flags")->value;
  const bool movable = flags.find("MOVABLE") != std::string_view::npos;
  if (movable != (flags.find("RECLAIMABLE") != std::string_view::npos)) {
    movable_is_one_ = movable == (type->value == "1");
  }
}

const Schema* FtraceFields::SchemaFor(std::string_view system, std::string_view event) {
  key_.assign(event);
  for (const std::string_view name : names_) key_.append(1, ' ').append(name);
  if (const auto known = schemas_.find(key_); known != schemas_.end()) return &known->second;
  constexpr size_t kMostSchemas = 4096;
  constexpr size_t kLongestKey = 1024;
  if (schemas_.size() == kMostSchemas || key_.size() > kLongestKey) return nullptr;

  Schema schema{.id = static_cast<SchemaId>(schemas_.size()),
                .name = std::string(system).append(event)};
  for (const std::string_view name : names_) schema.fields.push_back(PrintedFieldOf(name));
  schema.address_field = ChooseAddressField(schema.fields);
  job_.sink.AddSchemas({&schema, 1});
  return &schemas_.emplace(key_, std::move(schema)).first->second;
}

void FtraceFields::Conclude() const {
  job_.facts.target.word_bits = word_bits_;
  if (movable_is_one_) {
    AssumeMigrateTypes(*movable_is_one_, "the GFP flags printed beside them", job_.facts);
  }

  // No real object is misaligned, and three hashes in four are.
  if (misaligned_pointers_ > pointers_ / 8) {
    job_.facts.recording.hashed_pointers = true;
    job_.Note("hashed_pointers",
              "the kernel hashed the pointers that it printed; they pair allocations with frees, "
              "but are no addresses; set options/hash-ptr to 0 for real ones");
    return;
  }
  std::vector<PagePair> pairs;
  pairs.reserve(pfn_of_page_.size());
  for (const auto& [page, pfn] : pfn_of_page_) pairs.push_back({page, pfn});
  const auto layout =
      SolvePageLayout(pairs, word_bits_.value_or(64), PageArray::kUnknown, "trace_text");
  if (layout) job_.sink.SetPageLayout(*layout);
}

}  // namespace kmem
