#include "kmem/writer/import/ftrace_body.h"

#include <algorithm>
#include <array>

#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr auto kKmemFieldNames = std::to_array<std::string_view>({"call_site",
                                                                  "ptr",
                                                                  "bytes_req",
                                                                  "bytes_alloc",
                                                                  "gfp_flags",
                                                                  "node",
                                                                  "accounted",
                                                                  "name",
                                                                  "page",
                                                                  "pfn",
                                                                  "order",
                                                                  "migratetype",
                                                                  "cold",
                                                                  "percpu_refill",
                                                                  "alloc_order",
                                                                  "fallback_order",
                                                                  "pageblock_order",
                                                                  "alloc_migratetype",
                                                                  "fallback_migratetype",
                                                                  "fragmenting",
                                                                  "change_ownership",
                                                                  "reserved",
                                                                  "is_atomic",
                                                                  "size",
                                                                  "align",
                                                                  "base_addr",
                                                                  "off"});

bool IsFieldIdentifier(std::string_view name) {
  return !name.empty() && std::all_of(name.begin(), name.end(), [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  });
}

// Whether `word` is one of `names` with a few characters lost.
template <size_t kCount>
bool IsMaimedName(std::string_view word, const std::array<std::string_view, kCount>& names) {
  constexpr size_t kMostLost = 2;
  return std::any_of(names.begin(), names.end(), [word](std::string_view name) {
    size_t matched = 0;
    for (const char c : name) matched += matched < word.size() && word[matched] == c ? 1 : 0;
    return matched == word.size() && name.size() > matched && name.size() - matched <= kMostLost;
  });
}

// A remark that someone added, the place in the file from `trace-cmd report --debug`, or the
// instruction from `perf script -F +ip`.
bool StartsTrailer(std::string_view word, bool from_perf) {
  for (const std::string_view mark : {"<-", "<<", "<=", "#", "//", "...", "[...]"}) {
    if (word.starts_with(mark)) return true;
  }
  return GlobMatch("[*:0x*:*]", word) || (from_perf && word.size() >= 8 && ParseHex(word));
}

bool IsDashedTask(std::string_view word) {
  const size_t dash = word.rfind('-');
  return dash != std::string_view::npos && ParseDecimal(word.substr(dash + 1));
}

}  // namespace

bool IsKmemFieldName(std::string_view name) {
  return std::find(kKmemFieldNames.begin(), kKmemFieldNames.end(), name) != kKmemFieldNames.end();
}

bool PrintedBody::Split(std::string_view event, std::string_view body, bool from_perf) {
  fields_.clear();
  // A tool that cannot run the print format says so, and prints the raw fields.
  constexpr std::string_view kUnformatted = "[FAILED TO PARSE]";
  if (body.starts_with(kUnformatted)) body.remove_prefix(kUnformatted.size());
  // trace-cmd names the call site first, and then prints the field, which old kernels do in hex.
  std::string_view named_site;
  if (const size_t close = body.starts_with('(') ? body.find(')') : body.npos; close != body.npos) {
    named_site = body.substr(1, close - 1);
    body.remove_prefix(close + 1);
  }
  for (std::string_view word = TakeWord(body); !word.empty(); word = TakeWord(body)) {
    const size_t equals = word.find('=');
    if (equals != std::string_view::npos ? AddField(word, equals) : AddDetail(word, body)) continue;
    if (!StartsTrailer(word, from_perf) || HoldsRemainsOfEntry(body)) return false;
    break;
  }
  if (!named_site.empty() && ParseHex(Value("call_site")) && fields_.front().name == "call_site") {
    fields_.front().value = named_site;
  }
  return HasFieldsOf(event);
}

bool PrintedBody::AddField(std::string_view word, size_t equals) {
  constexpr size_t kMostFields = 32;
  const PrintedField field{word.substr(0, equals), word.substr(equals + 1)};
  const bool named = IsKmemFieldName(field.name) ||
                     (IsFieldIdentifier(field.name) && !IsMaimedName(field.name, kKmemFieldNames));
  if (!named || field.value.find('=') != std::string_view::npos || Find(field.name) != nullptr ||
      fields_.size() == kMostFields) {
    return false;
  }
  fields_.push_back(field);
  return true;
}

bool PrintedBody::AddDetail(std::string_view word, std::string_view& rest) {
  if (fields_.empty() || !fields_.back().second.empty()) return false;
  PrintedField& field = fields_.back();
  if (word.starts_with('(') && word.ends_with(')')) {
    // Old kernels pad "(null)" with blanks.
    if (field.value.empty()) {
      field.value = word;
    } else {
      field.second = word.substr(1, word.size() - 2);
    }
    return true;
  }
  if (field.name != "call_site" || !word.starts_with('[') || field.value.ends_with(']'))
    return false;
  if (!word.ends_with(']')) word = TakeWord(rest);  // The module's build-id.
  field.value = {field.value.data(),
                 static_cast<size_t>(word.data() + word.size() - field.value.data())};
  return word.ends_with(']');
}

bool PrintedBody::HasFieldsOf(std::string_view event) const {
  const auto has = [this](std::string_view name) { return Find(name) != nullptr; };
  if (event == "kfree" || event == "kmem_cache_free") return has("ptr");
  if (IsPercpuEventName(event)) return has("ptr") && (has("size") || event == "percpu_free_percpu");
  if (!event.starts_with("mm_")) {
    return has("ptr") && has("bytes_req") && has("bytes_alloc") && has("gfp_flags");
  }
  // Only the raw form has one of the two alone, and there a pointer starts with "0x".
  const std::string_view page = Value("page");
  if (!has("pfn") && !page.starts_with("0x") && page != "(nil)") return false;
  if (event == "mm_page_alloc") return has("order") && has("gfp_flags");
  return has("order") || (event != "mm_page_free" && event != "mm_page_free_direct");
}

const PrintedField* PrintedBody::Find(std::string_view name) const {
  const auto found = std::find_if(fields_.begin(), fields_.end(),
                                  [&](const PrintedField& each) { return each.name == name; });
  return found != fields_.end() ? &*found : nullptr;
}

std::string_view PrintedBody::Value(std::string_view name) const {
  const PrintedField* field = Find(name);
  return field != nullptr ? field->value : std::string_view();
}

std::string PrintedBody::Names() const {
  std::string names;
  for (const PrintedField& field : fields_) names.append(field.name).append(1, ' ');
  return names;
}

bool PrintedBody::HasNames(std::string_view names) const {
  for (const PrintedField& field : fields_) {
    if (names.size() <= field.name.size() || !names.starts_with(field.name) ||
        names[field.name.size()] != ' ') {
      return false;
    }
    names.remove_prefix(field.name.size() + 1);
  }
  return names.empty();
}

bool HoldsRemainsOfEntry(std::string_view text) {
  constexpr size_t kLongestRemains = 1024;
  if (text.size() > kLongestRemains) return false;
  std::string_view previous;
  for (std::string_view word = TakeWord(text); !word.empty(); word = TakeWord(text)) {
    if (word.size() == 5 && GlobMatch("[???]", word) && ParseDecimal(word.substr(1, 3)) &&
        IsDashedTask(previous)) {
      return true;
    }
    const std::string_view name = word.substr(0, word.find('='));
    const std::string_view value = word.substr(std::min(name.size() + 1, word.size()));
    // Print formats, filters and the arguments of functions have such names too.
    if (!value.empty() && value.find_first_of("%=,);'\"") == std::string_view::npos) {
      if (name == "call_site" || name == "bytes_req" || name == "bytes_alloc" ||
          name == "gfp_flags" || (name == "order" && previous.starts_with("pfn=")) ||
          (name == "ptr" && value.size() >= 8 &&
           (previous.empty() || previous.find('+') != word.npos))) {
        return true;
      }
    }
    previous = word;
  }
  return false;
}

bool WasKmemEvent(const TraceLine& line) {
  if (line.event.empty()) return line.body.empty() || HoldsRemainsOfEntry(line.body);
  const bool has_fields = line.body.starts_with("call_site=") || line.body.starts_with("page=") ||
                          line.body.starts_with("pfn=");
  if (!has_fields) return false;
  std::string name(line.event);
  for (char& c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return IsMaimedName(name, kKmemEventNames) ||
         std::find(kKmemEventNames.begin(), kKmemEventNames.end(), name) != kKmemEventNames.end() ||
         line.body.find(" bytes_req=") != std::string_view::npos;
}

}  // namespace kmem
