#include "kmem/analysis/views/annotate.h"

#include <elf.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "kmem/analysis/query/columns.h"
#include "kmem/analysis/samples/code_hits.h"
#include "kmem/analysis/views/source_lines.h"
#include "kmem/format/text.h"
#include "kmem/symbolizer/disasm/function_code.h"

namespace kmem {
namespace {

constexpr size_t kMaxAnnotatedFunctions = 64;

struct AnnotatedFunction {
  Location location;  // Any in it.
  const ElfFile* file = nullptr;
  const ElfSymbol* symbol = nullptr;
  std::vector<FunctionInstruction> code;
  std::vector<CodeHits> hits;  // For each instruction.
  CodeHits total;

  // The instruction that an address on a stack stands for.
  size_t Charged(uint64_t address, PathStep::Kind kind) const {
    using Flow = Instruction::Flow;
    if (file->machine() == EM_ARM) address &= ~uint64_t{1};
    const auto next = std::partition_point(code.begin(), code.end(), [&](const auto& line) {
      return line.instruction.address + line.instruction.bytes.size() <= address;
    });
    const auto at = static_cast<size_t>(next - code.begin());
    const Flow wanted = kind == PathStep::Kind::kUserEntry ? Flow::kSystemCall : Flow::kCall;
    const size_t back = file->machine() == EM_MIPS && wanted == Flow::kCall ? 2 : 1;  // Delay slot.
    if (kind != PathStep::Kind::kSampled && at >= back &&
        code[at - back].instruction.flow == wanted) {
      return at - back;
    }
    return std::min(at, code.size() - 1);
  }
};

// Finds the functions that the user means, and charges events to their instructions.
class Annotator {
 public:
  explicit Annotator(Replay& replay) : replay_(replay) {}

  std::vector<const AnnotatedFunction*> Run(const std::string& name) {
    const std::vector<CodePath> paths = CollectCodePaths(replay_);
    AddSitesNamed(name);
    if (!is_known_) AddUnvisited(name);
    if (functions_.empty()) Fail(name);
    for (const CodePath& path : paths) Charge(path);
    std::vector<const AnnotatedFunction*> all;
    for (const auto& [key, function] : functions_) all.push_back(&function);
    return all;
  }

 private:
  struct SitePlace {
    AnnotatedFunction* function;
    uint64_t address;
  };

  void AddSitesNamed(std::string_view name) {
    for (const SiteId id : replay_.catalog().sites()) {
      if (id == SiteId::kUnknown) continue;
      const Location& location = replay_.catalog().site(id).location;
      if (!NamesFunction(name, location.symbol) && location.linker_symbol != name) continue;
      if (const std::optional<SitePlace> place = AddFunction(location)) sites_[id] = *place;
    }
  }

  // No event came by that name, but one may have come by an alias.
  void AddUnvisited(const std::string& name) {
    for (const Location& location : replay_.names().FindFunctions(name)) AddFunction(location);
    for (const std::string& alias : std::exchange(aliases_, {})) AddSitesNamed(alias);
  }

  std::optional<SitePlace> AddFunction(const Location& location) {
    is_known_ = true;
    const std::optional<BinaryPlace> place =
        replay_.names().FindInBinary(location, Names::Need::kCode);
    if (!place || place->symbols == nullptr) return std::nullopt;
    const ElfSymbol* symbol = place->symbols->At(place->address - location.offset.value_or(0));
    if (symbol == nullptr) return std::nullopt;
    const auto key = std::tuple(location.object, location.object_id, symbol->address);
    if (!functions_.contains(key)) {
      if (functions_.size() == kMaxAnnotatedFunctions) {
        throw Error(fmt::format("{}: more than {} functions have that name; give its full form",
                                location.symbol, kMaxAnnotatedFunctions));
      }
      AnnotatedFunction function{location, place->file, symbol,
                                 DisassembleFunction(*place->file, *place->symbols, *symbol)};
      function.hits.resize(function.code.size());
      functions_.emplace(key, std::move(function));
      for (const ElfSymbol& other : place->symbols->all()) {
        if (other.address == symbol->address) aliases_.emplace(other.name);
      }
    }
    return SitePlace{&functions_.at(key), place->address};
  }

  // An event counts once for each instruction and function, however often they recur.
  void Charge(const CodePath& path) {
    std::set<CodeHits*> charged;
    for (const PathStep& step : path.steps) {
      const auto site = sites_.find(step.site);
      if (site == sites_.end()) continue;
      auto& [function, address] = site->second;
      charged.insert(&function->total);
      charged.insert(&function->hits[function->Charged(address, step.kind)]);
    }
    for (CodeHits* hits : charged) hits->Add(path.hits);
  }

  [[noreturn]] void Fail(const std::string& name) const {
    std::string causes;
    for (const Notice& notice : replay_.capture().notices()) {
      if (notice.kind == "cut" || notice.kind == "damaged") causes += "; " + notice.message;
    }
    for (const Notice& notice : replay_.names().notices()) {
      if (!is_known_ || notice.kind != "unnamed") causes += "; " + notice.message;
    }
    throw Error(fmt::format("{}: {} {}{}", replay_.capture().name(),
                            is_known_ ? "lacks the code of" : "knows no function", name,
                            causes.empty() ? "; `kmem-report callgraph` lists functions" : causes));
  }

  Replay& replay_;
  bool is_known_ = false;
  std::map<std::tuple<std::string_view, std::string_view, uint64_t>, AnnotatedFunction> functions_;
  std::map<SiteId, SitePlace> sites_;
  std::set<std::string> aliases_;
};

class AnnotationTables {
 public:
  explicit AnnotationTables(Replay& replay)
      : lines_(replay.names()),
        target_(replay.capture().facts().target),
        kinds_(replay.Shown().List()) {
    functions_.columns = {{"function_index"}, {"symbol"}, {"object"}, {"address"}, {"bytes"}};
    instructions_.columns = {{"function_index"}, {"address"},  {"offset"},
                             {"encoding"},       {"mnemonic"}, {"operands"},
                             {"target_address"}, {"target"},   {"source"}};
    std::vector<std::string> keys;
    for (const Kind kind : kinds_) {
      const std::string key = InfoOf(kind).key;
      keys.insert(keys.end(), {key + "_hits", key + "_bytes"});
    }
    keys.emplace_back("samples");
    for (const std::string& key : keys) {
      functions_.columns.push_back({key});
      instructions_.columns.push_back({key});
    }
  }

  void Add(const AnnotatedFunction& function) {
    const size_t number = functions_.rows.size();
    functions_.rows.push_back({number, function.location.symbol, function.location.object,
                               Hex(function.symbol->address), function.symbol->size});
    AppendHits(functions_.rows.back(), function.total);
    for (size_t index = 0; index < function.code.size(); ++index) {
      const auto& [instruction, target_name] = function.code[index];
      instructions_.rows.push_back(
          {number, Hex(instruction.address), instruction.address - function.symbol->address,
           HexBytes(instruction.bytes), instruction.mnemonic, instruction.operands,
           HexCell(instruction.target), target_name.empty() ? Value() : Value(target_name),
           lines_.Json(LocationOf(function, instruction))});
      AppendHits(instructions_.rows.back(), function.hits[index]);
    }
    report_.tables.push_back(Listing(function));
  }

  Report Finish() {
    report_.tables.push_back(std::move(functions_));
    report_.tables.push_back(std::move(instructions_));
    return std::move(report_);
  }

 private:
  static Location LocationOf(const AnnotatedFunction& function, const Instruction& instruction) {
    Location location = function.location;
    location.object_address = instruction.address;
    location.is_placed = location.is_sample = true;
    location.is_return_address = false;
    return location;
  }

  void AppendHits(std::vector<Value>& row, const CodeHits& hits) const {
    for (const Kind kind : kinds_) {
      const Amounts& sum = hits.allocations[kind];
      row.insert(row.end(), {sum.allocations, BytesCell(target_, kind, sum.bytes_allocated)});
    }
    row.emplace_back(hits.samples);
  }

  // For people: no column of zeros, no zero, and each source line only where it starts.
  Table Listing(const AnnotatedFunction& function) {
    const auto heading = [](const std::string& title, uint64_t hits) {
      return hits != 0 ? title : "";
    };
    const CodeHits& total = function.total;
    Table table{
        .title = fmt::format("{} in {}", function.location.symbol, function.location.object),
        .columns = {{"", heading("Samples", total.samples)},
                    {"", "Address"},
                    {"", "Instruction"},
                    {"", ""}}};
    for (auto kind = kinds_.rbegin(); kind != kinds_.rend(); ++kind) {
      const uint64_t hits = total.allocations[*kind].allocations;
      const std::string name = InfoOf(*kind).adjective;
      table.columns.insert(table.columns.begin(),
                           {{"", heading(name + " hits", hits)},
                            {"", heading(name + " bytes", hits), Unit::kBytes}});
    }
    std::string last_source;
    for (size_t index = 0; index < function.code.size(); ++index) {
      const auto& [instruction, target_name] = function.code[index];
      const CodeHits& hits = function.hits[index];
      std::vector<Value>& row = table.rows.emplace_back();
      AppendHits(row, hits);
      for (size_t i = 0; i < kinds_.size(); ++i) {
        if (hits.allocations[kinds_[i]].allocations == 0) row[2 * i] = row[2 * i + 1] = "";
      }
      if (hits.samples == 0) row.back() = "";
      row.emplace_back(Hex(instruction.address));
      row.emplace_back(fmt::format("{:<7} {}{}", instruction.mnemonic, instruction.operands,
                                   target_name.empty() ? "" : " <" + target_name + ">"));
      const std::string source = lines_.Text(LocationOf(function, instruction)).value_or("");
      row.emplace_back(source != last_source || !hits.empty() ? source : "");
      if (!source.empty()) table.columns.back().title = "Source";
      last_source = source;
    }
    if (total.empty()) {
      table.note = "No allocation or sample came through this function.";
    }
    return table;
  }

  SourceLines lines_;
  const Target& target_;
  std::vector<Kind> kinds_;
  Table functions_{.path = "functions"};
  Table instructions_{.path = "instructions"};
  Report report_;
};

}  // namespace

Report MakeAnnotateReport(Replay& replay, const AnnotateOptions& options) {
  Annotator annotator(replay);
  AnnotationTables tables(replay);
  for (const AnnotatedFunction* function : annotator.Run(options.symbol)) tables.Add(*function);
  return tables.Finish();
}

}  // namespace kmem
