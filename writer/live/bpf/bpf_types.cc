#include "kmem/writer/live/bpf/bpf_types.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <fmt/core.h>

#include <cerrno>
#include <span>
#include <string_view>

#include "kmem/format/error.h"

namespace kmem {
namespace {

constexpr const char* kKernelBtfPath = "/sys/kernel/btf/vmlinux";

btf* ParseKernelBtf() {
  libbpf_set_print(nullptr);
  btf* types = btf__parse_raw(kKernelBtfPath);
  if (types != nullptr) return types;
  throw SystemError(kKernelBtfPath, errno,
                    "build the kernel with CONFIG_DEBUG_INFO_BTF=y, or use --backend perf");
}

const btf_type* FindBtfType(const btf* types, const char* name, uint32_t kind) {
  const int id = btf__find_by_name_kind(types, name, kind);
  return id > 0 ? btf__type_by_id(types, static_cast<uint32_t>(id)) : nullptr;
}

// Without typedefs and qualifiers; void if there is nothing else.
const btf_type* BareBtfType(const btf* types, uint32_t id) {
  return btf__type_by_id(types, static_cast<uint32_t>(std::max(0, btf__resolve_type(types, id))));
}

std::optional<uint32_t> OffsetInBtfType(const btf* types, const btf_type* type,
                                        std::string_view wanted) {
  for (uint32_t i = 0; btf_is_composite(type) && i < btf_vlen(type); ++i) {
    const btf_member& member = btf_members(type)[i];
    const std::string_view name = btf__name_by_offset(types, member.name_off);
    const uint32_t offset = btf_member_bit_offset(type, i) / 8;
    if (name == wanted) return offset;
    if (!name.empty()) continue;
    if (const auto inner = OffsetInBtfType(types, BareBtfType(types, member.type), wanted)) {
      return offset + *inner;
    }
  }
  return std::nullopt;
}

}  // namespace

BpfTypes::BpfTypes() : btf_(ParseKernelBtf(), btf__free) {
  if (btf__pointer_size(btf_.get()) != 8) {
    throw Error("BPF: the programs are for 64-bit kernels; use --backend perf");
  }
}

BpfTypes::Parameter BpfTypes::Classify(uint32_t type) const {
  const auto name_of = [&](const btf_type* named) {
    return std::string_view(btf__name_by_offset(btf_.get(), named->name_off));
  };
  if (name_of(btf__type_by_id(btf_.get(), type)) == "gfp_t") return Parameter::kGfp;
  const btf_type* bare = BareBtfType(btf_.get(), type);
  if (!btf_is_ptr(bare)) return Parameter::kOther;
  const std::string_view target = name_of(BareBtfType(btf_.get(), bare->type));
  if (target == "kmem_cache") return Parameter::kCache;
  if (target == "page" || target == "folio") return Parameter::kPage;
  return target == "char" ? Parameter::kText : Parameter::kOther;
}

std::optional<std::vector<BpfTypes::Parameter>> BpfTypes::TracepointParameters(
    const std::string& name) const {
  const btf_type* type = FindBtfType(btf_.get(), ("btf_trace_" + name).c_str(), BTF_KIND_TYPEDEF);
  if (type == nullptr || !btf_is_ptr(type = BareBtfType(btf_.get(), type->type))) return {};
  type = BareBtfType(btf_.get(), type->type);
  if (!btf_is_func_proto(type)) return {};
  std::vector<Parameter> parameters;
  // The first is the probe's own data.
  for (uint32_t i = 1; i < btf_vlen(type); ++i) {
    parameters.push_back(Classify(btf_params(type)[i].type));
  }
  return parameters;
}

std::optional<uint32_t> BpfTypes::ParameterCount(const std::string& function) const {
  const btf_type* type = FindBtfType(btf_.get(), function.c_str(), BTF_KIND_FUNC);
  if (type == nullptr) return std::nullopt;
  return btf_vlen(btf__type_by_id(btf_.get(), type->type));
}

std::optional<uint32_t> BpfTypes::FindOffset(const char* structure, const char* member) const {
  const auto [known, is_new] = structures_.try_emplace(structure);
  if (is_new) known->second = FindBtfType(btf_.get(), structure, BTF_KIND_STRUCT);
  const btf_type* type = known->second;
  return type != nullptr ? OffsetInBtfType(btf_.get(), type, member) : std::nullopt;
}

uint32_t BpfTypes::Offset(const char* structure, const char* member) const {
  if (const std::optional<uint32_t> offset = FindOffset(structure, member)) return *offset;
  throw Error(fmt::format("{}: struct {} has no member {}; use --backend perf", kKernelBtfPath,
                          structure, member));
}

std::optional<uint32_t> BpfTypes::Enumerator(const char* enumeration, const char* name) const {
  const btf_type* type = FindBtfType(btf_.get(), enumeration, BTF_KIND_ENUM);
  if (type == nullptr) return std::nullopt;
  for (const auto& entry : std::span(btf_enum(type), btf_vlen(type))) {
    if (std::string_view(btf__name_by_offset(btf_.get(), entry.name_off)) == name) return entry.val;
  }
  return std::nullopt;
}

}  // namespace kmem
