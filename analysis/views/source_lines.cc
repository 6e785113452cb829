#include "kmem/analysis/views/source_lines.h"

#include <elf.h>
#include <fmt/core.h>

#include <map>
#include <new>
#include <tuple>

#include "kmem/symbolizer/dwarf/line_table.h"

namespace kmem {
namespace {

// The kernel's call_site is a return address too, though it is named as it stands.
bool FollowsCall(const Location& location) {
  return location.is_return_address || (location.in_kernel && !location.is_sample);
}

// An address within the call that returns to `address`.
uint64_t WithinCall(const ElfFile& file, uint64_t address) {
  if (file.machine() == EM_MIPS) return address - 8;      // A delay slot lies between them.
  if (file.machine() == EM_ARM) address &= ~uint64_t{1};  // The Thumb bit.
  return address - 1;
}

// The file and its folder tell most sources apart, and fit a terminal.
std::string_view ShortSourcePath(std::string_view path) {
  const size_t last = path.rfind('/');
  if (last == std::string_view::npos || last == 0) return path;
  return path.substr(path.rfind('/', last - 1) + 1);
}

}  // namespace

struct SourceLines::State {
  LineTable* TableOf(const ElfFile& file) {
    const auto [entry, is_new] = tables.try_emplace(&file);
    try {
      if (is_new) entry->second = std::make_unique<LineTable>(file);
    } catch (const Error& error) {
      names.NoteUnusable(error.what());
    } catch (const std::bad_alloc&) {
      names.NoteUnusable(file.name() + ": its debug information does not fit in memory");
    }
    return entry->second.get();
  }

  std::vector<SourceFrame> Look(const Location& location) {
    const std::optional<BinaryPlace> place = names.FindInBinary(location, Names::Need::kLines);
    if (!place) return {};
    std::vector<SourceFrame> frames;
    if (LineTable* table = TableOf(*place->file)) {
      frames = table->At(FollowsCall(location) ? WithinCall(*place->file, place->address)
                                               : place->address);
    }
    if (frames.empty()) names.CountWithoutLine(location);
    if (!frames.empty() && frames.back().function.empty()) frames.back().function = location.symbol;
    return frames;
  }

  Names& names;
  std::map<const ElfFile*, std::unique_ptr<LineTable>> tables;
  // The symbol and offset tell apart what lay at one address in two loads of a module.
  using Place = std::tuple<uint64_t, std::optional<uint64_t>, bool, std::string_view,
                           std::string_view, std::string_view>;
  std::map<Place, std::vector<SourceFrame>> known;
};

SourceLines::SourceLines(Names& names) : state_(new State{names}) {}
SourceLines::~SourceLines() = default;

const std::vector<SourceFrame>& SourceLines::Frames(const Location& location) {
  const auto [entry, is_new] = state_->known.try_emplace(
      {location.object_address.value_or(location.address), location.offset, FollowsCall(location),
       location.symbol, location.object, location.object_id});
  if (is_new) entry->second = state_->Look(location);
  return entry->second;
}

std::optional<std::string> SourceLines::Text(const Location& location) {
  std::string text;
  for (const SourceFrame& frame : Frames(location)) {
    text += fmt::format("{}{}:{}", text.empty() ? "" : " < ", ShortSourcePath(frame.file),
                        frame.line != 0 ? std::to_string(frame.line) : "?");
  }
  return text.empty() ? std::nullopt : std::optional(text);
}

Value SourceLines::Json(const Location& location) {
  const auto text = [](const std::string& known) { return known.empty() ? Value() : Value(known); };
  Value::List list;
  for (const SourceFrame& frame : Frames(location)) {
    list.emplace_back(Value::Object{{"function", text(frame.function)},
                                    {"file", text(frame.file)},
                                    {"line", frame.line != 0 ? Value(frame.line) : Value()}});
  }
  return list.empty() ? Value() : Value(std::move(list));
}

}  // namespace kmem
