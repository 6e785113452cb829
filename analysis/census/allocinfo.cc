// /proc/allocinfo, from lib/alloc_tag.c: "BYTES CALLS FILE:LINE [MODULE] func:NAME".
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

struct AllocinfoLine {
  LineFit fit;
  uint64_t bytes = 0;
  uint64_t calls = 0;
  std::string_view tag;
  std::string_view function;
  std::string_view module;
};

// The counters are summed over the CPUs with no lock, and so may be a little below zero.
std::optional<uint64_t> TakeAllocinfoCounter(std::string_view& line) {
  const std::string_view word = TakeWord(line);
  if (word.empty() || (word.front() != '-' && (word.front() < '0' || word.front() > '9')))
    return {};
  // Before 6.10, and through `numfmt --to=iec`, sizes are like "3.11MiB".
  const std::optional<uint64_t> value = ParseSize(word.substr(word.starts_with('-') ? 1 : 0));
  return value && (word.starts_with('-') || *value > INT64_MAX) ? 0 : value;
}

AllocinfoLine ParseAllocinfoLine(std::string_view line) {
  if (TakeWords(line, "allocinfo - version:") || TakeWords(line, "# <size> <calls>")) {
    return {{LineFit::kTitle}};
  }
  const std::optional<uint64_t> bytes = TakeAllocinfoCounter(line);
  const std::optional<uint64_t> calls = bytes ? TakeAllocinfoCounter(line) : std::nullopt;
  if (!calls) return {};
  const std::string_view start = Trim(line);
  const std::string_view place = TakeWord(line);
  const size_t colon = place.rfind(':');
  if (colon == std::string_view::npos || !ParseDecimal(place.substr(colon + 1))) return {};

  AllocinfoLine parsed{.fit = {LineFit::kBroken}, .bytes = *bytes, .calls = *calls};
  std::string_view word = TakeWord(line);
  if (word.size() > 2 && word.starts_with('[') && word.ends_with(']')) {
    parsed.module = word.substr(1, word.size() - 2);
    word = TakeWord(line);
  } else if (word.starts_with("module:")) {
    word = TakeWord(line);  // The early form names the object file, even one that is built in.
  }
  constexpr std::string_view kLead = "func:";
  if (!word.starts_with(kLead) || word == kLead) return parsed;
  parsed.function = word.substr(kLead.size());
  // What follows the function, such as "accurate:no", can change while the tag stays.
  parsed.tag = start.substr(0, static_cast<size_t>(word.data() + word.size() - start.data()));
  line = Trim(line);
  if (!line.empty() && !line.starts_with("accurate:") && !line.starts_with('<')) return parsed;
  // A header's function has a tag for each file that includes it.
  const bool unique = *calls != 0 && place.find(".h:") == std::string_view::npos;
  parsed.fit = {LineFit::kRow, unique ? parsed.tag : std::string_view()};
  return parsed;
}

}  // namespace

LineFit FitAllocinfo(std::string_view line) { return ParseAllocinfoLine(line).fit; }

uint64_t ReadAllocinfo(KindText text, Census& census) {
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const AllocinfoLine parsed = ParseAllocinfoLine(*line);
    if (parsed.fit.role == LineFit::kRow) {
      census.allocinfo.push_back({std::string(parsed.tag), CodeName(parsed.function, parsed.module),
                                  parsed.bytes, parsed.calls});
    } else if (parsed.fit.role != LineFit::kTitle) {
      ++unread;
    }
  }
  return unread;
}

}  // namespace kmem
