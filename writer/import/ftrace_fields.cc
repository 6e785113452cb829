#include "kmem/writer/import/ftrace_fields.h"

#include <algorithm>
#include <bit>

#include "kmem/format/limits.h"
#include "kmem/format/probe_event.h"
#include "kmem/format/text.h"
#include "kmem/writer/decode/page_pairs.h"
#include "kmem/writer/import/inferred_facts.h"

namespace kmem {
namespace {

constexpr uint64_t kZeroSizePointer = 0x10;

std::optional<uint64_t> ParsePrintedInteger(std::string_view text) {
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  // options/fields prints a byte as "(1)".
  if (text.starts_with('(') && text.ends_with(')')) text = text.substr(1, text.size() - 2);
  if (!text.starts_with('-')) return ParseNumber(text);
  const std::optional<uint64_t> magnitude = ParseDecimal(text.substr(1));
  return magnitude ? std::optional(0 - *magnitude) : std::nullopt;
}

// options/fields prints hex, and then the signed decimal of the field's width.
bool BothFormsAgree(uint64_t value, const PrintedField& field) {
  if (field.second.empty()) return true;
  const std::optional<uint64_t> second = ParsePrintedInteger(field.second);
  return second && (value == *second || value == (*second & UINT32_MAX));
}

std::optional<uint64_t> ReadPrintedInteger(const PrintedField& field, bool is_signed) {
  const std::optional<uint64_t> value = ParsePrintedInteger(field.value);
  if (!value || !BothFormsAgree(*value, field)) return std::nullopt;
  // The raw forms may print an int's bits.
  if (is_signed && *value <= UINT32_MAX) return static_cast<int32_t>(*value);
  return value;
}

bool IsFlagList(std::string_view text) {
  return !text.ends_with('|') && std::all_of(text.begin(), text.end(), [](char c) {
    return (c >= 'A' && c <= 'Z') || c == '_' || c == '|' || (c >= '0' && c <= '9') ||
           (c >= 'a' && c <= 'z');
  });
}

}  // namespace

FtraceFields::Kind FtraceFields::KindOf(const PrintedField& field) {
  const std::string_view name = field.name;
  if (name == "call_site" || name == "ptr" || name == "base_addr") return Kind::kPointer;
  if (name == "node" || name.ends_with("migratetype")) return Kind::kSigned;
  if (name == "gfp_flags") return ParseNumber(field.value) ? Kind::kUnsigned : Kind::kString;
  const bool integer = name.starts_with("bytes_") || name.ends_with("order") ||
                       (name != "name" && IsKmemFieldName(name));
  return integer ? Kind::kUnsigned : Kind::kString;
}

const Schema* FtraceFields::Read(const TraceLine& line, EventParts& parts) {
  parts.values.clear();
  parts.strings.clear();
  if (ReadRange(line, parts)) return SchemaFor();
  const char* own_system = IsPercpuEventName(line.event) ? "percpu" : "kmem";
  key_.assign(line.kmem ? own_system : line.system);
  key_.append(key_.empty() ? "" : ":").append(line.event);
  if (!line.kmem) {
    AddField({"text", line.body}, parts);
    return SchemaFor();
  }

  if (!body_.Split(line)) return nullptr;
  const auto usual = habits_.field_names.find(line.event);
  if (usual != habits_.field_names.end() && !body_.HasNames(usual->second)) return nullptr;
  if (line.event.starts_with("mm_") ? !AddPage(line.event, parts) : !SizesAgree()) return nullptr;
  for (const PrintedField& field : body_.fields()) {
    if (field.name != "page" && field.name != "pfn" && !AddField(field, parts)) return nullptr;
  }
  if (line.event == "mm_page_alloc") WatchMigrateType();
  if (line.event == "percpu_alloc_percpu") lacks_percpu_total_ = !body_.Find("bytes_alloc");
  return SchemaFor();
}

// One of vmalloc's two tracepoints, if it is whole. The first prints its `addr` as "va_start: N".
bool FtraceFields::ReadRange(const TraceLine& line, EventParts& parts) {
  const bool taken = line.event == "alloc_vmap_area";
  if (!taken && line.event != "free_vmap_area_noflush") return false;
  std::string body(line.body);
  if (body.starts_with("va_start: ")) body.replace(0, body.find(' ') + 1, "addr=");
  std::map<std::string_view, std::optional<uint64_t>> printed;
  for (std::string_view rest = body, word; !(word = TakeWord(rest)).empty();) {
    printed[word.substr(0, word.find('='))] = ParseNumber(word.substr(word.find('=') + 1));
  }
  const std::vector<std::string_view> names = Split(taken ? "addr size failed" : "va_start", ' ');
  if (!std::all_of(names.begin(), names.end(),
                   [&](auto name) { return printed[name].has_value(); })) {
    return false;
  }
  key_ = taken ? kRangeTaken : kRangeReleased;
  for (const std::string_view name : names) {
    AddValue(name, name == names.front() ? Kind::kPointer : Kind::kUnsigned, *printed[name], parts);
  }
  return true;
}

// Less than was asked for means a lost digit, unless it is a size class: that is for `check`.
bool FtraceFields::SizesAgree() const {
  const PrintedField* asked = body_.Find("bytes_req");
  if (asked == nullptr) return true;
  const uint64_t given = ParseNumber(body_.Value("bytes_alloc")).value_or(0);
  return ParseNumber(asked->value) <= given || (given >= 8 && std::has_single_bit(given)) ||
         ParseHex(body_.Value("ptr")).value_or(0) == 0;
}

bool FtraceFields::AddField(const PrintedField& field, EventParts& parts) {
  const Kind kind = KindOf(field);
  const bool flags = field.name == "gfp_flags";
  std::optional<uint64_t> value;
  if (field.name == "base_addr") {
    value = ParseHex(field.value);
  } else if (kind == Kind::kPointer) {
    value = field.name == "ptr" ? ReadSlabPointer(field) : symbols_.AddressOf(field.value);
  } else if (kind != Kind::kString) {
    value = ReadPrintedInteger(field, kind == Kind::kSigned);
  } else if (field.value.empty()) {
    return true;  // Some kernels blank every string when hash-ptr is off. It is unknown, not "".
  } else if (!flags || IsFlagList(field.value)) {
    value = parts.strings.size();
    parts.strings.push_back(field.value);
  }
  if (!value) return false;
  if (flags) (kind == Kind::kString ? named_flags_ : numeric_flags_) = true;
  AddValue(field.name, kind, *value, parts);
  return true;
}

void FtraceFields::AddValue(std::string_view name, Kind kind, uint64_t value, EventParts& parts) {
  key_ += ' ';
  key_ += static_cast<char>(kind);
  key_ += name;
  parts.values.push_back(value);
}

std::optional<uint64_t> FtraceFields::ReadPointer(std::string_view text) {
  if (text == "(nil)" || text == "(null)") return 0;
  const std::optional<uint64_t> pointer = ParseHex(text);
  if (!pointer || text == "0") return pointer;
  // The kernel pads pointers to its word, and only the kernel hashes them.
  const auto [padded, digits] = SpellingOfPointer(text);
  if (padded && digits.size() != 8 && digits.size() != 16) return std::nullopt;
  if (*pointer == 0) return pointer;
  if (digits.size() > 8) word_bits_ = 64;
  if (!padded) return pointer;
  if (!word_bits_) word_bits_ = 32;
  ++padded_pointers_;
  if (*pointer % 4 != 0) ++misaligned_pointers_;
  return pointer;
}

// ZERO_SIZE_PTR is hashed like any other pointer, and is known by the allocation that returns it.
std::optional<uint64_t> FtraceFields::ReadSlabPointer(const PrintedField& field) {
  const size_t digits = SpellingOfPointer(field.value).digits.size();
  if (habits_.pointer_digits != 0 && digits != habits_.pointer_digits && digits > 2 &&
      !field.value.starts_with('(')) {
    return std::nullopt;
  }
  const std::optional<uint64_t> pointer = ReadPointer(field.value);
  if (!pointer || !BothFormsAgree(*pointer, field)) return std::nullopt;
  if (*pointer == 0) return pointer;
  if (body_.Value("bytes_alloc") == "0") zero_size_pointer_ = pointer;
  return pointer == zero_size_pointer_ ? kZeroSizePointer : *pointer;
}

// Of page= and pfn= one is kept. The layout gives the other.
bool FtraceFields::AddPage(std::string_view event, EventParts& parts) {
  const PrintedField* printed_page = body_.Find("page");
  const PrintedField* printed_pfn = body_.Find("pfn");
  std::optional<uint64_t> page;
  std::optional<uint64_t> pfn;
  if (printed_page != nullptr) {
    page = ReadPointer(printed_page->value);
    if (!page && printed_page->value.find("ptrval") == std::string_view::npos) return false;
  }
  if (printed_pfn != nullptr) {
    pfn = ReadPrintedInteger(*printed_pfn, false);
    if (!pfn) return false;
  }
  const bool named = page.value_or(0) != 0;
  if (!pfn || (page && habits_.pfn_is_false) || (named && *pfn >> 48 != 0)) {
    AddValue("page", Kind::kPointer, page.value_or(0), parts);
    return true;
  }
  const bool failed =
      event == "mm_page_alloc" && (page ? *page == 0 && *pfn == 0 : *pfn == UINT32_MAX);
  AddValue("pfn", Kind::kUnsigned, failed ? UINT64_MAX : *pfn, parts);
  constexpr size_t kMostPairs = size_t{1} << 18;
  if (named && pfn_of_page_.size() < kMostPairs) pfn_of_page_.emplace(page.value_or(0), *pfn);
  return true;
}

void FtraceFields::WatchMigrateType() {
  if (movable_is_one_) return;
  const std::string_view type = body_.Value("migratetype");
  if (type != "1" && type != "2") return;
  const std::string_view flags = body_.Value("gfp_flags");
  const bool movable = flags.find("MOVABLE") != std::string_view::npos;
  if (movable != (flags.find("RECLAIMABLE") != std::string_view::npos)) {
    movable_is_one_ = movable == (type == "1");
  }
}

const Schema* FtraceFields::SchemaFor() {
  if (const auto known = schemas_.find(key_); known != schemas_.end()) return &known->second;
  constexpr size_t kMostSchemas = 4096;
  constexpr size_t kLongestKey = 1024;
  if (schemas_.size() == kMostSchemas || key_.size() > kLongestKey) return nullptr;

  std::string_view rest = key_;
  Schema schema{.id = static_cast<SchemaId>(schemas_.size()), .name = std::string(TakeWord(rest))};
  for (std::string_view word = TakeWord(rest); !word.empty(); word = TakeWord(rest)) {
    Field field{.name = std::string(word.substr(1)), .type = "unsigned long"};
    switch (static_cast<Kind>(word.front())) {
      case Kind::kPointer:
        field.is_pointer = true;
        field.type = "void *";
        break;
      case Kind::kSigned:
        field.kind = FieldKind::kSigned;
        field.type = "long";
        break;
      case Kind::kString:
        field = {.name = field.name, .kind = FieldKind::kString, .size = 1, .type = "char[]"};
        break;
      case Kind::kUnsigned:
        break;
    }
    schema.fields.push_back(std::move(field));
  }
  schema.address_field = ChooseAddressField(schema.fields);
  job_.sink.AddSchemas({&schema, 1});
  return &schemas_.emplace(key_, std::move(schema)).first->second;
}

void FtraceFields::Conclude() const {
  if (word_bits_) job_.facts.target.word_bits = word_bits_;
  if (movable_is_one_) {
    AssumeMigrateTypes(*movable_is_one_, "the GFP flags printed beside them", job_.facts);
  }
  if (lacks_percpu_total_ && cpus_ != 0 && cpus_ <= limits::kCpus) {
    job_.facts.target.possible_cpus = static_cast<uint32_t>(cpus_);
    job_.facts.target.assumed.emplace_back("possible_cpus");
    job_.Note("assumed",
              "per-CPU objects are counted for the CPUs that were online; they take more if the "
              "kernel has room for others");
  }
  if (numeric_flags_ && !named_flags_) {
    job_.Note("unresolved_flag_names",
              "the text has GFP flags as numbers, whose meaning differs between kernels, so they "
              "are shown in hex; print it without -R or options/fields for their names");
  }

  // No real object is misaligned, and three hashes in four are.
  if (misaligned_pointers_ > padded_pointers_ / 8) {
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
