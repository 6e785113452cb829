#include "kmem/reader/symbol_trimmer.h"

#include <algorithm>
#include <map>

#include "kmem/format/text.h"
#include "kmem/reader/capture.h"

namespace kmem {
namespace {

std::string_view FirstLineOf(std::string_view text) {
  return text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
}

// The end of a line, "[fat]\n". Empty for the kernel's own symbols.
std::string_view ModuleTagOf(std::string_view line) {
  return line.substr(std::min(line.rfind('['), line.size()));
}

// The lines from the start of `text` that have one tag.
std::string_view FirstStretchOf(std::string_view text, std::string_view tag) {
  if (tag.empty()) {
    const size_t bracket = text.find('[');
    return bracket == text.npos ? text : text.substr(0, text.rfind('\n', bracket) + 1);
  }
  size_t end = 0;
  for (std::string_view line;
       end < text.size() && (line = FirstLineOf(text.substr(end))).ends_with(tag);) {
    end += line.size();
  }
  return text.substr(0, end);
}

}  // namespace

size_t SymbolTrimmer::Add(uint64_t time_ns, std::string text, std::vector<SymbolListing>& into) {
  std::map<std::string, const ModuleLoad*, std::less<>> loads;  // By tag.
  for (const History::LoadedModule* loaded : history_.modules()) {
    if (loaded->from_ns <= time_ns) loads["[" + loaded->module.name + "]\n"] = &loaded->module;
  }
  std::vector<Key> fresh;
  std::string kept;
  bool keeping = false;
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view first = FirstLineOf(rest);
    const std::string_view tag = ModuleTagOf(first);
    const std::string_view stretch = FirstStretchOf(rest, tag);
    rest.remove_prefix(stretch.size());
    const auto load = loads.find(tag);
    const ModuleLoad none;
    const ModuleLoad& module = load != loads.end() ? *load->second : none;
    Key key(first, stretch.size(), std::hash<std::string_view>()(stretch), module.address,
            module.object_id);
    const bool is_new = !known_.contains(key);
    if (is_new) {
      kept += stretch;
      fresh.push_back(std::move(key));
    } else if (const auto address = keeping ? ParseHex(TakeWord(first)) : std::nullopt) {
      // Or else the last symbol that is kept would seem to reach over what is left out.
      const std::string_view name = tag.size() > 3 ? tag.substr(1, tag.size() - 3) : "";
      AppendSymbolLine(kept, {*address, 'A', Capture::kOmittedSymbols, name});
    }
    keeping = is_new;
  }
  if (fresh.empty()) return 0;
  // One of unknown time is judged by where it has each module's lowest symbol, so it stays whole.
  if (time_ns == 0 || kept.size() >= text.size()) kept = std::move(text);
  const size_t bytes = kept.size();
  into.push_back({time_ns, KernelSymbols::Parse(std::move(kept))});
  known_.insert(std::make_move_iterator(fresh.begin()), std::make_move_iterator(fresh.end()));
  return bytes;
}

}  // namespace kmem
