#include "kmem/symbolizer/dwarf/line_table.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <algorithm>
#include <map>

#include "kmem/format/error.h"
#include "kmem/symbolizer/dwarf/debug_image.h"
#include "kmem/symbolizer/elf/demangle.h"

namespace kmem {
namespace {

constexpr size_t kMaxDieDepth = 128;
constexpr size_t kMaxDieRanges = size_t{1} << 22;  // In all: many entries can share one long list.
constexpr size_t kMaxDiesPerLookup = size_t{1} << 20;
constexpr size_t kMaxSourceTextBytes = 4096;

// The entries that cover ranges of addresses.
class DieIndex {
 public:
  // `budget` is shared with other indexes. The linker leaves discarded code at address 0.
  void Add(Dwarf_Die die, bool zero_is_code, size_t& budget) {
    Dwarf_Addr base = 0;
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    for (ptrdiff_t next = 0;
         budget > 0 && (next = dwarf_ranges(&die, next, &base, &start, &end)) > 0; --budget) {
      if (start < end && (start != 0 || zero_is_code)) {
        ranges_.push_back({start, end, dwarf_dieoffset(&die)});
      }
    }
  }

  void Sort() {
    std::stable_sort(ranges_.begin(), ranges_.end(),
                     [](const Range& a, const Range& b) { return a.start < b.start; });
  }

  // Every unit that has a copy of an inline function claims it, and the linker kept the first.
  std::optional<Dwarf_Off> Find(uint64_t address) const {
    constexpr int kLookBack = 4096;
    auto at =
        std::upper_bound(ranges_.begin(), ranges_.end(), address,
                         [](uint64_t wanted, const Range& range) { return wanted < range.start; });
    const Range* found = nullptr;
    for (int step = 0; step < kLookBack && at != ranges_.begin(); ++step) {
      --at;
      if (found != nullptr && at->start != found->start) break;
      if (address < at->end) found = &*at;
    }
    return found != nullptr ? std::optional(found->die) : std::nullopt;
  }

 private:
  struct Range {
    uint64_t start;
    uint64_t end;
    Dwarf_Off die;
  };
  std::vector<Range> ranges_;
};

std::string BoundedText(const char* text) {
  return text == nullptr ? std::string() : std::string(text, strnlen(text, kMaxSourceTextBytes));
}

std::string TextAttribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  return BoundedText(dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute)));
}

std::optional<Dwarf_Word> NumberAttribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  if (dwarf_formudata(dwarf_attr(&die, name, &attribute), &value) != 0) return std::nullopt;
  return value;
}

std::string FunctionNameOf(Dwarf_Die& die) {
  for (const unsigned name : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name}) {
    if (const std::string text = TextAttribute(die, name); !text.empty()) return Demangle(text);
  }
  return {};
}

std::string SourcePath(Dwarf_Die& unit, const char* file) {
  std::string path = BoundedText(file);
  const std::string directory = TextAttribute(unit, DW_AT_comp_dir);
  if (path.empty() || path[0] == '/' || directory.empty() || path.starts_with(directory + "/")) {
    return path;
  }
  return directory + "/" + path;
}

// Where the inlined function `die` was called.
SourceFrame CallOf(Dwarf_Die& unit, Dwarf_Die& die) {
  SourceFrame call;
  call.line = static_cast<uint32_t>(NumberAttribute(die, DW_AT_call_line).value_or(0));
  Dwarf_Files* files = nullptr;
  size_t count = 0;
  const std::optional<Dwarf_Word> file = NumberAttribute(die, DW_AT_call_file);
  if (file && dwarf_getsrcfiles(&unit, &files, &count) == 0 && *file < count) {
    call.file =
        SourcePath(unit, dwarf_filesrc(files, static_cast<size_t>(*file), nullptr, nullptr));
  }
  return call;
}

// `function` and the inlined calls in it that hold the address, outermost first.
std::vector<Dwarf_Die> InlineChain(Dwarf_Die function, uint64_t address) {
  std::vector<Dwarf_Die> chain = {function};
  Dwarf_Die die;
  bool more = dwarf_child(&function, &die) == 0;
  for (size_t seen = 0; more && seen < kMaxDiesPerLookup && chain.size() < kMaxDieDepth; ++seen) {
    const int tag = dwarf_tag(&die);
    const bool is_scope = tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block;
    if (!is_scope || dwarf_haspc(&die, address) != 1) {
      more = dwarf_siblingof(&die, &die) == 0;
      continue;
    }
    if (tag == DW_TAG_inlined_subroutine) chain.push_back(die);
    Dwarf_Die scope = die;
    more = dwarf_child(&scope, &die) == 0;
  }
  return chain;
}

bool MayHoldFunctions(int tag) {
  return tag == DW_TAG_subprogram || tag == DW_TAG_namespace || tag == DW_TAG_lexical_block ||
         tag == DW_TAG_class_type || tag == DW_TAG_structure_type || tag == DW_TAG_union_type ||
         tag == DW_TAG_module;
}

}  // namespace

struct LineTable::State {
  explicit State(const ElfFile& file)
      : zero_is_code(file.SectionAt(0) != nullptr),
        image(MakeDebugImage(file)),
        dwarf(dwarf_begin_elf(image->handle(), DWARF_C_READ, nullptr), dwarf_end) {
    if (!dwarf) throw Error(file.name() + ": its debug information is damaged");
    Dwarf_Off next = 0;
    size_t header_size = 0;
    for (Dwarf_Off at = 0;
         dwarf_nextcu(dwarf.get(), at, &next, &header_size, nullptr, nullptr, nullptr) == 0 &&
         next > at;
         at = next) {
      Dwarf_Die unit;
      if (dwarf_offdie(dwarf.get(), at + header_size, &unit) != nullptr) {
        units.Add(unit, zero_is_code, range_budget);
      }
    }
    units.Sort();
  }

  const DieIndex& FunctionsOf(Dwarf_Die& unit) {
    const auto [entry, is_new] = functions.try_emplace(dwarf_dieoffset(&unit));
    if (!is_new) return entry->second;
    std::vector<std::pair<Dwarf_Die, size_t>> waiting = {{unit, 0}};
    size_t seen = 0;
    while (!waiting.empty()) {
      auto [parent, depth] = waiting.back();
      waiting.pop_back();
      Dwarf_Die die;
      for (bool more = dwarf_child(&parent, &die) == 0; more && ++seen < 8 * kMaxDiesPerLookup;
           more = dwarf_siblingof(&die, &die) == 0) {
        const int tag = dwarf_tag(&die);
        if (tag == DW_TAG_subprogram) entry->second.Add(die, zero_is_code, range_budget);
        if (MayHoldFunctions(tag) && depth < kMaxDieDepth) waiting.emplace_back(die, depth + 1);
      }
    }
    entry->second.Sort();
    return entry->second;
  }

  const bool zero_is_code;
  const std::unique_ptr<ElfFile> image;
  const std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf;
  size_t range_budget = kMaxDieRanges;
  DieIndex units;
  std::map<Dwarf_Off, DieIndex> functions;  // By unit.
};

LineTable::LineTable(const ElfFile& file) : state_(std::make_unique<State>(file)) {}
LineTable::~LineTable() = default;

std::vector<SourceFrame> LineTable::At(uint64_t address) {
  Dwarf* dwarf = state_->dwarf.get();
  Dwarf_Die unit;
  const std::optional<Dwarf_Off> unit_at = state_->units.Find(address);
  if (!unit_at || dwarf_offdie(dwarf, *unit_at, &unit) == nullptr) return {};
  Dwarf_Line* row = dwarf_getsrc_die(&unit, address);
  int line = 0;
  if (row == nullptr || dwarf_lineno(row, &line) != 0) return {};
  std::vector<SourceFrame> frames = {
      {"", SourcePath(unit, dwarf_linesrc(row, nullptr, nullptr)), static_cast<uint32_t>(line)}};

  Dwarf_Die function;
  const std::optional<Dwarf_Off> function_at = state_->FunctionsOf(unit).Find(address);
  if (!function_at || dwarf_offdie(dwarf, *function_at, &function) == nullptr) return frames;
  for (std::vector<Dwarf_Die> chain = InlineChain(function, address); !chain.empty();
       chain.pop_back()) {
    frames.back().function = FunctionNameOf(chain.back());
    if (chain.size() > 1) frames.push_back(CallOf(unit, chain.back()));
  }
  return frames;
}

}  // namespace kmem
