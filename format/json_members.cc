#include "kmem/format/json_members.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "kmem/format/limits.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

using Json = nlohmann::json;
using NamedText = std::pair<std::string, std::string>;

// A number that JSON holds as "0x...", because many parsers would round it.
struct HexNumber {
  uint64_t& value;
};

// Each Keys lists the JSON keys of one type, for both directions. `key` takes one that may be
// absent or null, `key.IfKnown` the same but never writes null, and `key.Required` one that may
// not.
void Keys(Notice& v, auto& key) {
  key.Required("kind", v.kind);
  key.Required("message", v.message);
}
void Keys(NamedText& v, auto& key) {
  key.Required("name", v.first);
  key.Required("text", v.second);
}
void Keys(NumaNode& v, auto& key) {
  key.Required("id", v.id);
  key("cpus", v.cpus);
}
void Keys(TextAnchor& v, auto& key) {
  key.Required("symbol", v.symbol);
  key.Required("address", HexNumber{v.address});
}
void Keys(Target& v, auto& key) {
  key("hostname", v.hostname);
  key("release", v.release);
  key("arch", v.arch);
  key("byte_order", v.byte_order);
  key("word_bits", v.word_bits);
  key("page_size", v.page_size);
  key("pageblock_order", v.pageblock_order);
  key("memory_bytes", v.memory_bytes);
  key("kernel_command_line", v.kernel_command_line);
  key("kernel_build_id", v.kernel_build_id);
  key("boot_id", v.boot_id);
  key("text_anchor", v.text_anchor);
  key("cpus", v.cpus);
  key("nodes", v.nodes);
  key("migrate_types", v.migrate_types);
  key("assumed", v.assumed);
  key("possible_cpus", v.possible_cpus);
}
void Keys(BlindSpot& v, auto& key) {
  key.Required("name", v.name);
  key.Required("reason", v.reason);
  key("missed", v.missed);
}
void Keys(Scope& v, auto& key) {
  key("system_wide", v.system_wide);
  key("pids", v.pids);
  key("cpus", v.cpus);
  key("command", v.command);
  key("other_tasks", v.other_tasks);
  key("filter", v.filter);
  key.IfKnown("cgroup", v.cgroup);
}
void Keys(Sampling& v, auto& key) {
  key.Required("bits", v.bits);
  key.Required("seed", HexNumber{v.seed});
}
void Keys(Carried& v, auto& key) {
  key.Required("since_ns", v.since_ns);
  key("lost", v.lost);
  key.Required("seed", HexNumber{v.seed});
  key("slab_bits", v.slab_bits);
  key("page_bits", v.page_bits);
  key("vmalloc_bits", v.vmalloc_bits);
  key("percpu_bits", v.percpu_bits);
}
void Keys(WallClock& v, auto& key) {
  key.Required("time_ns", v.time_ns);
  key.Required("unix_ns", v.unix_ns);
}
void Keys(Recording& v, auto& key) {
  key("id", v.id);
  key("segment", v.segment);
  key("tool", v.tool);
  key("source", v.source);
  key("command_line", v.command_line);
  key("clock", v.clock);
  key("wall_clock", v.wall_clock);
  key("start_ns", v.start_ns);
  key("end_ns", v.end_ns);
  key("grace_start_ns", v.grace_start_ns);
  key("scope", v.scope);
  key("hashed_pointers", v.hashed_pointers);
  key("header", v.header);
  key("notices", v.notices);
  key("blind_spots", v.blind_spots);
  key.IfKnown("sampling", v.sampling);
  key.IfKnown("carried", v.carried);
}
void Keys(Facts& v, auto& key) {
  key("target", v.target);
  key("recording", v.recording);
}
void Keys(Snapshot& v, auto& key) {
  key.Required("phase", v.phase);
  key.Required("time_ns", v.time_ns);
  key("files", v.files);
}
void Keys(ValueNames::Entry& v, auto& key) {
  key.Required("value", HexNumber{v.value});
  key.Required("name", v.name);
}
void Keys(ValueNames& v, auto& key) {
  key("flags", v.flags);
  key("separator", v.separator);
  key("zero", v.zero);
  key("entries", v.entries);
}
void Keys(Field& v, auto& key) {
  key.Required("name", v.name);
  key.Required("kind", v.kind);
  key("size", v.size);
  key("type", v.type);
  key("pointer", v.is_pointer);
  key("names", v.names);
}
void Keys(Schema& v, auto& key) {
  key.Required("id", v.id);
  key.Required("name", v.name);
  key("tracepoint", v.is_tracepoint);
  key.Required("fields", v.fields);
  key("address_field", v.address_field);
}
void Keys(SchemaList& v, auto& key) { key.Required("schemas", v.schemas); }
void Keys(PageRange& v, auto& key) {
  key.Required("first_pfn", v.first_pfn);
  key.Required("count", v.count);
  key.Required("address", HexNumber{v.address});
}
void Keys(PageLayout& v, auto& key) {
  key.Required("struct_page_size", v.struct_page_size);
  key("source", v.source);
  key.Required("ranges", v.ranges);
}
void Keys(ObjectInfo& v, auto& key) {
  key.Required("id", v.id);
  key("path", v.path);
  key.Required("kind", v.kind);
  key.Required("content", v.content);
  key("size", v.size);
}
void Keys(std::pair<SchemaId, uint64_t>& v, auto& key) {
  key.Required("schema", v.first);
  key.Required("count", v.second);
}
void Keys(EventTotals& v, auto& key) {
  std::vector<std::pair<SchemaId, uint64_t>> by_schema(v.by_schema.begin(), v.by_schema.end());
  key.Required("by_schema", by_schema);
  v.by_schema.insert(by_schema.begin(), by_schema.end());
  key("other_tasks", v.other_tasks);
  key("late", v.late);
  key("first_ns", v.first_ns);
  key("last_ns", v.last_ns);
}
void Keys(EndMember& v, auto& key) {
  key.Required("facts", v.facts);
  key.Required("schemas", v.schemas);
  key("page_layout", v.page_layout);
  key.Required("totals", v.totals);
  key.Required("history_members", v.history_members);
}
void Keys(Mark& v, auto& key) {
  constexpr std::string_view kName = "kmem-capture";
  std::string format(kName);
  key.Required("format", format);
  if (format != kName) throw Error("it is not the mark of a capture");
  key.Required("version", v.version);
  // Another version's mark may have other keys, and must not pass for a damaged one.
  if (v.version == kFormatVersion) key.Required("requires", v.required_features);
}

// The words of each enumeration, in the order of its values.
using Words = std::vector<std::string_view>;
Words WordsOf(ByteOrder /*unused*/) { return {"little", "big"}; }
Words WordsOf(Snapshot::Phase /*unused*/) { return {"start", "end"}; }
Words WordsOf(ObjectKind /*unused*/) { return {"user", "vdso", "module", "kernel"}; }
Words WordsOf(ObjectContent /*unused*/) { return {"none", "symbols", "full", "debug"}; }
Words WordsOf(FieldKind /*unused*/) {
  return {"unsigned", "signed", "string", "bytes", "unsigned_array", "signed_array"};
}

template <typename T, template <typename...> typename Template>
constexpr bool kIsInstance = false;
template <typename... Arguments, template <typename...> typename Template>
constexpr bool kIsInstance<Template<Arguments...>, Template> = true;

struct KeyWriter {
  Json object = Json::object();

  template <typename T>
  void operator()(const char* name, T&& value) {
    object[name] = Write(value);
  }
  template <typename T>
  void Required(const char* name, T&& value) {
    (*this)(name, value);
  }
  template <typename T>
  void IfKnown(const char* name, std::optional<T>& value) {
    if (value) (*this)(name, value);
  }

  template <typename T>
  static Json Write(T& value) {
    if constexpr (std::is_same_v<T, HexNumber>) {
      return Hex(value.value);
    } else if constexpr (std::is_enum_v<T>) {
      return std::string(WordsOf(value).at(static_cast<size_t>(value)));
    } else if constexpr (kIsInstance<T, std::optional>) {
      return value ? Write(*value) : Json();
    } else if constexpr (kIsInstance<T, std::vector>) {
      Json array = Json::array();
      for (auto& item : value) array.push_back(Write(item));
      return array;
    } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::string>) {
      return value;
    } else {
      KeyWriter writer;
      Keys(value, writer);
      return std::move(writer.object);
    }
  }
};

void ExpectOfKey(bool holds, const char* name) {
  if (!holds) throw Error(fmt::format("its JSON has no valid \"{}\"", name));
}

struct KeyReader {
  const Json& object;

  const Json* Find(const char* name) const {
    const auto found = object.find(name);
    return found == object.end() || found->is_null() ? nullptr : &*found;
  }
  template <typename T>
  void operator()(const char* name, T&& value) {
    if (const Json* json = Find(name)) Read(*json, name, value);
  }
  template <typename T>
  void Required(const char* name, T&& value) {
    ExpectOfKey(Find(name) != nullptr, name);
    (*this)(name, value);
  }
  template <typename T>
  void IfKnown(const char* name, std::optional<T>& value) {
    (*this)(name, value);
  }

  static const std::string& Text(const Json& json, const char* name) {
    ExpectOfKey(json.is_string(), name);
    return json.get_ref<const std::string&>();
  }

  template <typename T>
  static T Integer(const Json& json, const char* name) {
    ExpectOfKey(json.is_number_unsigned()
                    ? std::in_range<T>(json.get<uint64_t>())
                    : json.is_number_integer() && std::in_range<T>(json.get<int64_t>()),
                name);
    return static_cast<T>(json.get<uint64_t>());
  }

  template <typename T>
  static void Read(const Json& json, const char* name, T& value) {
    if constexpr (std::is_same_v<T, HexNumber>) {
      const auto number = ParseHex(Text(json, name));
      ExpectOfKey(number.has_value(), name);
      value.value = *number;
    } else if constexpr (std::is_enum_v<T>) {
      const Words words = WordsOf(value);
      const auto word = std::find(words.begin(), words.end(), Text(json, name));
      ExpectOfKey(word != words.end(), name);
      value = static_cast<T>(word - words.begin());
    } else if constexpr (kIsInstance<T, std::optional>) {
      Read(json, name, value.emplace());
    } else if constexpr (kIsInstance<T, std::vector>) {
      ExpectOfKey(json.is_array(), name);
      for (const Json& item : json) Read(item, name, value.emplace_back());
    } else if constexpr (std::is_same_v<T, bool>) {
      ExpectOfKey(json.is_boolean(), name);
      value = json.get<bool>();
    } else if constexpr (std::is_integral_v<T>) {
      value = Integer<T>(json, name);
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = Text(json, name);
    } else {
      ExpectOfKey(json.is_object(), name);
      KeyReader reader{json};
      Keys(value, reader);
      CheckRanges(value);
    }
  }

  // Later code shifts and divides by these.
  static void CheckRanges(const Target& target) {
    ExpectOfKey(target.word_bits.value_or(32) == 32 || target.word_bits == 64, "word_bits");
    const uint64_t page_size = target.page_size.value_or(1);
    ExpectOfKey(std::has_single_bit(page_size) && page_size <= limits::kPageBytes, "page_size");
    ExpectOfKey(target.pageblock_order.value_or(0) < 32, "pageblock_order");
  }
  static void CheckRanges(const Field& field) {
    ExpectOfKey(!field.is_integer() || (field.size >= 1 && field.size <= 8), "size");
  }
  static void CheckRanges(const Sampling& sampling) {
    ExpectOfKey(sampling.bits >= 1 && sampling.bits <= Sampling::kMostBits, "bits");
  }
  static void CheckRanges(const Carried& v) {
    ExpectOfKey(
        std::max({v.slab_bits, v.page_bits, v.vmalloc_bits, v.percpu_bits}) <= Sampling::kMostBits,
        "carried");
  }
  static void CheckRanges(const Schema& schema) { CheckSchema(schema); }
  static void CheckRanges(const PageLayout& layout) {
    ExpectOfKey(layout.struct_page_size != 0, "struct_page_size");
  }
  static void CheckRanges(const ObjectInfo& object) {
    ExpectOfKey(object.size <= limits::kObjectBytes, "size");
  }
  static void CheckRanges(const auto& /*other*/) {}
};

// Refuses what would take the parser's stack or memory, before it builds anything.
void CheckJsonLimits(std::string_view text) {
  size_t depth = 0;
  size_t values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (c == '\\') ++i;
    if (in_string) continue;
    if ((c == '[' || c == '{') && ++depth > limits::kJsonDepth) {
      throw Error(fmt::format("its JSON nests past the limit of {} levels", limits::kJsonDepth));
    }
    if ((c == ']' || c == '}') && depth > 0) --depth;
    if (c == ',' && ++values > limits::kJsonValues) {
      throw Error(fmt::format("its JSON passes the limit of {} commas", limits::kJsonValues));
    }
  }
}

}  // namespace

template <typename Member>
std::string EncodeJson(const Member& member) {
  Member copy = member;
  return KeyWriter::Write(copy).dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <typename Member>
Member DecodeJson(std::string_view text) {
  CheckJsonLimits(text);
  const Json json = Json::parse(text.data(), text.data() + text.size(), nullptr, false);
  if (!json.is_object()) throw Error("it holds no JSON object");
  Member member;
  KeyReader::Read(json, "object", member);
  return member;
}

template std::string EncodeJson(const Mark&);
template std::string EncodeJson(const Facts&);
template std::string EncodeJson(const SchemaList&);
template std::string EncodeJson(const PageLayout&);
template std::string EncodeJson(const Snapshot&);
template std::string EncodeJson(const ObjectInfo&);
template std::string EncodeJson(const EndMember&);
template Mark DecodeJson(std::string_view);
template Facts DecodeJson(std::string_view);
template SchemaList DecodeJson(std::string_view);
template PageLayout DecodeJson(std::string_view);
template Snapshot DecodeJson(std::string_view);
template ObjectInfo DecodeJson(std::string_view);
template EndMember DecodeJson(std::string_view);

}  // namespace kmem
