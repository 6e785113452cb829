#include "kmem/format/member.h"

#include <fmt/core.h>

#include <array>

#include "kmem/format/text.h"

namespace kmem {
namespace {

struct MemberSpelling {
  MemberKind kind;
  std::string_view word;
  size_t arguments;
  std::string_view ending;
};

constexpr size_t kMemberNumberDigits = 8;
constexpr std::array<MemberSpelling, 16> kMemberSpellings = {{
    {MemberKind::kMark, "kmem", 0, ".json"},
    {MemberKind::kFacts, "facts", 0, ".json.zst"},
    {MemberKind::kSchemas, "schemas", 0, ".json.zst"},
    {MemberKind::kLayout, "layout", 0, ".json.zst"},
    {MemberKind::kSymbols, "symbols", 1, ".txt.zst"},
    {MemberKind::kSnapshot, "snapshot", 0, ".json.zst"},
    {MemberKind::kHistory, "history", 0, ".zst"},
    {MemberKind::kEvents, "events", 3, ".zst"},
    {MemberKind::kObject, "object", 0, ".json.zst"},
    {MemberKind::kPart, "part", 3, ".zst"},
    {MemberKind::kEnd, "end", 0, ".json.zst"},
    {MemberKind::kSeries, "series", 2, ".zst"},
    {MemberKind::kDump, "dump", 4, ".zst"},
    {MemberKind::kCarried, "carried", 3, ".zst"},
    {MemberKind::kPrehistory, "prehistory", 0, ".zst"},
    {MemberKind::kScan, "scan", 0, ".zst"},
}};

}  // namespace

std::optional<MemberName> MemberName::Parse(std::string_view name) {
  const std::vector<std::string_view> words = Split(name.substr(0, name.find('.')), '-');
  const auto number = ParseDecimal(words.front());
  if (!number || words.size() < 2 || words.front().size() != kMemberNumberDigits) {
    return std::nullopt;
  }
  MemberName member{.number = *number};
  for (const MemberSpelling& spelling : kMemberSpellings) {
    if (spelling.word != words[1]) continue;
    member.kind = spelling.kind;
    for (size_t i = 2; i < 2 + spelling.arguments; ++i) {
      const auto argument = i < words.size() ? ParseDecimal(words[i]) : std::nullopt;
      // Its number then counts as missing, so the loss does not go unnoticed.
      if (!argument) return std::nullopt;
      member.arguments.push_back(*argument);
    }
  }
  return member;
}

std::string MemberName::ToString() const {
  std::string name = fmt::format("{:0{}}", number, kMemberNumberDigits);
  for (const MemberSpelling& spelling : kMemberSpellings) {
    if (spelling.kind != kind) continue;
    name.append("-").append(spelling.word);
    for (const uint64_t argument : arguments) name += fmt::format("-{}", argument);
    name += spelling.ending;
  }
  return name;
}

}  // namespace kmem
