// kmemleak's report, from print_unreferenced in mm/kmemleak.c. For each object it has
// "unreferenced object 0xADDRESS (size N):", the task, a hex dump and a stack.
#include <algorithm>
#include <set>

#include "kmem/analysis/census/stack_line.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

struct KmemleakLine {
  LineFit fit;
  std::optional<uint64_t> address = std::nullopt;
  uint64_t size = 0;
};

bool IsHexDumpLine(std::string_view line) {
  const auto is_byte = [](std::string_view word) { return word.size() == 2 && ParseHex(word); };
  if (!is_byte(TakeWord(line))) return false;
  const std::string_view second = TakeWord(line);
  return second.size() < 2 || is_byte(second);
}

KmemleakLine ParseKmemleakLine(std::string_view line) {
  if (TakeWords(line, "unreferenced object")) {
    TakeWords(line, "(percpu)");
    const std::optional<uint64_t> address = ParseHex(TakeWord(line));
    const std::string_view word = TakeWords(line, "(size") ? TakeWord(line) : "";
    const size_t close = word.find(')');
    const auto size = close != word.npos ? ParseDecimal(word.substr(0, close)) : std::nullopt;
    return size ? KmemleakLine{{LineFit::kRow}, address, *size} : KmemleakLine{{LineFit::kBroken}};
  }
  // The hex dump is the contents of memory, which no capture holds.
  if (line.starts_with("comm ") || line.starts_with("hex dump") || line.starts_with("backtrace") ||
      line.starts_with("BUG: memory leak") || IsHexDumpLine(line)) {
    return {{LineFit::kNoise}};
  }
  return {{ParseStackLine(line) ? LineFit::kFrame : LineFit::kForeign}};
}

}  // namespace

LineFit FitKmemleak(std::string_view line) { return ParseKmemleakLine(line).fit; }

uint64_t ReadKmemleak(KindText text, Census& census) {
  // Each reading of the report lists again what earlier ones did.
  std::set<std::pair<uint64_t, uint64_t>> seen;
  bool in_record = false;
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const KmemleakLine parsed = ParseKmemleakLine(*line);
    if (parsed.fit.role == LineFit::kRow) {
      in_record =
          parsed.address.value_or(0) == 0 || seen.emplace(*parsed.address, parsed.size).second;
      if (in_record) {
        census.stacks.push_back(
            {.source = OwnerSource::kKmemleak, .objects = 1, .bytes = parsed.size});
      } else {
        ++census.repeated_leaks;
      }
    } else if (parsed.fit.role == LineFit::kFrame) {
      if (in_record) census.stacks.back().frames.append(*line) += '\n';
    } else if (parsed.fit.role != LineFit::kNoise) {
      ++unread;
    }
  }
  return unread;
}

}  // namespace kmem
