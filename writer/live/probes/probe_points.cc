#include "kmem/writer/live/probes/probe_points.h"

#include <algorithm>
#include <array>
#include <bit>

#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {
namespace {

struct ProbePoint {
  std::array<std::string_view, 3> functions;
  std::string_view fields;
  // Some symbol holds this text if the kernel has such calls. Empty if every kernel has them.
  std::string_view witness;
};

// In the order of ProbeEvent.
constexpr std::array<ProbePoint, kProbeEvents.size()> kProbePoints = {{
    {{"__vmalloc_node_range_noprof", "__vmalloc_node_range"},
     "call_site ptr bytes_req bytes_alloc gfp_flags"},
    {{"remove_vm_area"}, "call_site ptr"},
    {{"kvfree_call_rcu", "kfree_call_rcu"}, "call_site ptr", "free_call_rcu"},
    {{"kmem_cache_alloc_bulk_noprof", "kmem_cache_alloc_bulk"},
     "call_site ptr bytes_req bytes_alloc gfp_flags name",
     "kmem_cache_alloc_bulk"},
    {{"kmem_cache_free_bulk"}, "call_site ptr", "kmem_cache_free_bulk"},
    {{"alloc_pages_bulk_noprof", "__alloc_pages_bulk"}, "page order gfp_flags", "alloc_pages_bulk"},
    {{"alloc_contig_frozen_range_noprof", "alloc_contig_range_noprof", "alloc_contig_range"},
     "pfn order gfp_flags",
     "alloc_contig"},
    {{"folio_migrate_flags", "migrate_page_states", "migrate_page_copy"},
     "page new_page",
     " migrate_pages"},
}};

Field ProbeField(std::string_view name, uint32_t word_bytes,
                 const std::optional<ValueNames>& gfp_names) {
  Field field{.name = std::string(name), .size = word_bytes, .type = "unsigned long"};
  if (name == "name") return {field.name, FieldKind::kString, 1, "char[]"};
  if (name == "order") return {field.name, FieldKind::kUnsigned, 4, "unsigned int"};
  if (name == "gfp_flags") field.names = gfp_names;
  if (name == "ptr") field.type = "const void *";
  if (name.ends_with("page")) field.type = "struct page *";
  field.is_pointer = name == "call_site" || field.type.ends_with('*');
  return field;
}

struct SymbolSurvey {
  std::array<bool, kProbePoints.size()> lacks_calls{};
  std::optional<std::string> area_function;
  bool handles_faults = false;
};

SymbolSurvey SurveySymbols(std::string_view kallsyms) {
  SymbolSurvey survey;
  if (kallsyms.find(" kfree\n") == std::string_view::npos) return survey;
  for (size_t i = 0; i < kProbePoints.size(); ++i) {
    survey.lacks_calls[i] = kallsyms.find(kProbePoints[i].witness) == std::string_view::npos;
  }
  survey.handles_faults = kallsyms.find(" aggr_fault_handler\n") != std::string_view::npos;
  constexpr std::string_view kArea = " __vmalloc_area_node";
  for (size_t at = 0; (at = kallsyms.find(kArea, at)) != std::string_view::npos;) {
    ++at;
    const std::string_view name = kallsyms.substr(at, kallsyms.find('\n', at) - at);
    // A compiler's copy keeps the first two arguments, but a part that it split off does not.
    if (name.find(".cold") == std::string_view::npos &&
        name.find(".part") == std::string_view::npos) {
      survey.area_function = name;
    }
  }
  return survey;
}

// One reading serves all, since it takes long on a small target.
const SymbolSurvey& SurveyOfKernel() {
  static const SymbolSurvey kSurvey = SurveySymbols(TryReadFile("/proc/kallsyms").value_or(""));
  return kSurvey;
}

}  // namespace

std::span<const std::string_view> ProbedFunctions(ProbeEvent event) {
  const auto& functions = kProbePoints.at(static_cast<size_t>(event)).functions;
  return {functions.begin(), std::find(functions.begin(), functions.end(), "")};
}

bool KernelLacksCalls(ProbeEvent event) {
  return SurveyOfKernel().lacks_calls.at(static_cast<size_t>(event));
}

bool KernelCountsFaultsAsMisses() { return SurveyOfKernel().handles_faults; }

std::optional<std::string> VmallocAreaFunction() { return SurveyOfKernel().area_function; }

Schema ProbeSchema(ProbeEvent event, SchemaId id, uint32_t word_bytes,
                   const std::optional<ValueNames>& gfp_names) {
  Schema schema{.id = id, .name = std::string(InfoOf(event).schema_name)};
  for (const std::string_view name :
       Split(kProbePoints.at(static_cast<size_t>(event)).fields, ' ')) {
    schema.fields.push_back(ProbeField(name, word_bytes, gfp_names));
  }
  schema.address_field = ChooseAddressField(schema.fields);
  return schema;
}

std::vector<PageBlock> BlocksOfRange(uint64_t first_pfn, uint64_t end_pfn) {
  constexpr int kLargestOrder = 18;  // Of the counting rules.
  std::vector<PageBlock> blocks;
  for (uint64_t pfn = first_pfn; pfn < end_pfn; pfn += uint64_t{1} << blocks.back().order) {
    const int fits = 63 - std::countl_zero(end_pfn - pfn);
    blocks.push_back(
        {pfn, static_cast<uint32_t>(std::min({fits, std::countr_zero(pfn), kLargestOrder}))});
  }
  return blocks;
}

}  // namespace kmem
