#include "kmem/writer/live/bpf/bpf_tracepoint.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "kmem/format/bytes.h"

namespace kmem {

void ConfigureBpfCache(const BpfTypes& types, uint32_t index, bool with_sizes, BpfConfig& config) {
  config.cache_argument = index;
  config.name_offset = types.Offset("kmem_cache", "name");
  config.random_offset = types.FindOffset("kmem_cache", "random").value_or(kBpfNone);
  config.size_offset = kBpfNone;
  if (!with_sizes) return;
  config.size_offset = types.Offset("kmem_cache", "size");
  config.object_size_offset = types.Offset("kmem_cache", "object_size");
  config.flags_offset = types.Offset("kmem_cache", "flags");
}

std::string_view BpfCacheName(const BpfFull& record) {
  const auto* name = reinterpret_cast<const char*>(record.name);
  return {name, strnlen(name, sizeof record.name)};
}

BpfTracepoint::BpfTracepoint(const TracepointFormat& format, const BpfTypes& types,
                             const PageLayout* pages)
    : schema_(format.schema()) {
  std::erase_if(schema_.fields,
                [](const Field& field) { return field.name.starts_with("common_"); });
  schema_.address_field = ChooseAddressField(schema_.fields);
  const auto parameters =
      types.TracepointParameters(schema_.name.substr(schema_.name.find(':') + 1));
  if (!parameters || parameters->size() > kBpfArguments || !schema_.address_field) Refuse();
  config_.argument_count = static_cast<uint32_t>(parameters->size());
  config_.cache_argument = config_.name_offset = kBpfNone;
  config_.size_offset = config_.random_offset = kBpfNone;
  MatchFields(*parameters, types);
  config_.address_argument = sources_[*schema_.address_field].argument;
  if (schema_.fields[*schema_.address_field].name == "pfn") {
    LearnPages(pages);
    config_.page_bytes = static_cast<uint32_t>(page_bytes_);
    config_.first_page = first_page_;
  }
  if (schema_.FieldIndex("accounted")) LearnAccounting(types);
}

void BpfTracepoint::Refuse() const {
  throw Error(fmt::format(
      "BPF: this kernel's {} has arguments that the recorder does not know; use --backend perf",
      schema_.name));
}

// The fields that the kernel copies come in the order of the arguments, and the cache gives the
// rest.
void BpfTracepoint::MatchFields(const std::vector<BpfTypes::Parameter>& parameters,
                                const BpfTypes& types) {
  using Parameter = BpfTypes::Parameter;
  std::vector<uint32_t> copied;
  bool has_cache = false;
  for (uint32_t i = 0; i < parameters.size(); ++i) {
    has_cache |= parameters[i] == Parameter::kCache;
    if (parameters[i] == Parameter::kCache || parameters[i] == Parameter::kText) {
      if (config_.cache_argument != kBpfNone) Refuse();
      config_.cache_argument = i;
    } else {
      copied.push_back(i);
    }
  }
  const bool accounts = schema_.FieldIndex("accounted").has_value();
  const bool named = schema_.FieldIndex("name").has_value();
  const bool sizes_from_cache =
      has_cache && schema_.fields.size() == copied.size() + accounts + named + 2;
  if ((accounts && !has_cache) || (named && config_.cache_argument == kBpfNone)) Refuse();
  if (has_cache) {
    ConfigureBpfCache(types, config_.cache_argument, accounts || sizes_from_cache, config_);
  }

  size_t next = 0;
  for (const Field& field : schema_.fields) {
    if (field.name == "name") {
      sources_.push_back({Origin::kName});
    } else if (field.name == "accounted") {
      sources_.push_back({Origin::kAccounted});
    } else if (sizes_from_cache && (field.name == "bytes_req" || field.name == "bytes_alloc")) {
      sources_.push_back({field.name == "bytes_req" ? Origin::kObjectSize : Origin::kSize});
    } else {
      if (next == copied.size() || !field.is_integer()) Refuse();
      const uint32_t argument = copied[next++];
      if ((parameters[argument] == Parameter::kGfp) != (field.name == "gfp_flags") ||
          (parameters[argument] == Parameter::kPage) != (field.name == "pfn")) {
        Refuse();
      }
      if (field.name == "gfp_flags") gfp_argument_ = argument;
      sources_.push_back({Origin::kArgument, argument});
    }
  }
  if (next != copied.size()) Refuse();
}

// Memory that is added later continues one array, and could be anywhere among several.
void BpfTracepoint::LearnPages(const PageLayout* pages) {
  if (pages != nullptr && !pages->ranges.empty()) {
    const auto first_page = [&](const PageRange& range) {
      return range.address - range.first_pfn * pages->struct_page_size;
    };
    page_bytes_ = pages->struct_page_size;
    first_page_ = first_page(pages->ranges.front());
    if (std::all_of(pages->ranges.begin(), pages->ranges.end(),
                    [&](const PageRange& range) { return first_page(range) == first_page_; })) {
      return;
    }
  }
  throw Error(
      "BPF: page events need the whole page layout, as one array; use --backend perf, or --slab");
}

void BpfTracepoint::LearnAccounting(const BpfTypes& types) {
  if (!types.FindOffset("mem_cgroup", "css")) return;  // Then the kernel always says false.
  const std::optional<uint32_t> gfp = schema_.FieldIndex("gfp_flags");
  if (!gfp) Refuse();
  if (const std::optional<ValueNames>& names = schema_.fields[*gfp].names) {
    for (const ValueNames::Entry& entry : names->entries) {
      if (entry.name == "__GFP_ACCOUNT") accounted_gfp_ = entry.value;
    }
  }
  if (accounted_gfp_ == 0) Refuse();
  // SLAB_ACCOUNT had this value for as long as it was a macro.
  constexpr uint32_t kBitOfMacro = 26;
  accounted_cache_ =
      uint64_t{1} << types.Enumerator("_slab_flag_bits", "_SLAB_ACCOUNT").value_or(kBitOfMacro);
}

void BpfTracepoint::Decode(const BpfFull& record, uint64_t address, EventParts& parts) const {
  parts.values.resize(sources_.size());
  parts.strings.clear();
  for (size_t i = 0; i < sources_.size(); ++i) {
    const Field& field = schema_.fields[i];
    uint64_t& value = parts.values[i];
    switch (sources_[i].origin) {
      case Origin::kArgument:
        value = record.arguments[sources_[i].argument] & AllOnes(field.size);
        if (field.kind == FieldKind::kSigned) value = SignExtend(value, field.size);
        break;
      case Origin::kName:
        value = 0;
        parts.strings.push_back(BpfCacheName(record));
        break;
      case Origin::kObjectSize:
        value = record.object_size;
        break;
      case Origin::kSize:
        value = record.size;
        break;
      case Origin::kAccounted:
        value = (record.arguments[gfp_argument_] & accounted_gfp_) != 0 ||
                (record.cache_flags & accounted_cache_) != 0;
        break;
    }
  }
  parts.values[*schema_.address_field] = address;
}

}  // namespace kmem
