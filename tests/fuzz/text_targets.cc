// Text that users and kernels hand over.
#include "fuzz/target.h"
#include "kmem/analysis/census/proc_files.h"
#include "kmem/analysis/views/suppressions.h"
#include "kmem/format/kernel_symbols.h"
#include "kmem/format/proc_modules.h"
#include "kmem/format/text.h"
#include "kmem/io/input.h"
#include "kmem/writer/decode/c_expression.h"
#include "kmem/writer/decode/ring_page.h"
#include "kmem/writer/decode/tracepoint_format.h"
#include "kmem/writer/live/kernel/proc_scan.h"
#include "kmem/writer/live/kernel/ram_zones.h"

namespace kmem {
namespace {

// As a file, so that unpacking and UTF-16 are covered too.
void FuzzKallsyms(std::string_view input) {
  const InputFile file = InputFile::FromBytes(input, "fuzz");
  const KernelSymbols symbols = KernelSymbols::Parse(ReadTextInput(PathOf(file)));
  for (size_t i = 0; i < symbols.size(); ++i) {
    const std::optional<size_t> found = symbols.IndexAtOrBefore(symbols[i].address);
    Require(found && symbols[*found].address == symbols[i].address, "a symbol is found");
  }
  Require(KernelSymbols::Parse(symbols.ToText()).size() == symbols.size(), "its text has them all");
}

void FuzzModules(std::string_view input) { ParseProcModules(input); }

void FuzzProcFiles(std::string_view input) {
  ParseSlabinfo(input);
  ParseVmallocinfo(input, 4096);
  ParseAllocinfo(input);
  ParseMeminfo(input);
  ParseBuddyinfo(input);
  ParseRamSpan(input);
  ParseMapsLine(1, input);
}

void FuzzSuppressions(std::string_view input) {
  Suppressions rules;
  rules.Parse(input, "fuzz");
  for (size_t rule = 0; rule < rules.size(); ++rule) GlobMatch(rules.RuleText(rule), input);
}

void FuzzOptionValues(std::string_view input) {
  ParseNumber(input);
  ParseSize(input);
  ParseCpuList(input);
  if (const auto time_ns = ParseSeconds(input)) {
    Require(ParseSeconds(FormatSeconds(*time_ns)) == time_ns, "seconds are exact");
  }
}

void FuzzExpression(std::string_view input) {
  const auto lookup = [](std::string_view name) { return std::optional<int64_t>(name.size()); };
  EvaluateConstant(input, 4);
  EvaluateConstant(input, 8, lookup);
}

// A tracefs format file, a NUL, and a payload.
void FuzzFormat(std::string_view input) {
  const uint8_t choice = TakeChoice(input);
  const KernelAbi abi{(choice & 1) != 0 ? ByteOrder::kBig : ByteOrder::kLittle,
                      (choice & 2) != 0 ? 4U : 8U};
  const std::string_view text = input.substr(0, input.find('\0'));
  const std::string_view payload = input.substr(std::min(text.size() + 1, input.size()));
  if ((choice & 4) != 0) ParseHeaderPage(text);
  const TracepointFormat format("kmem", text, 0, abi);
  EventParts parts;
  if (!format.Decode(payload, parts)) return;
  format.CommonPid(payload);
  const std::vector<Field>& fields = format.schema().fields;
  Require(parts.values.size() == fields.size(), "each field has a value");
  for (size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].names) fields[i].names->Format(parts.values[i]);
    Require(fields[i].is_integer() || parts.values[i] < parts.strings.size(), "a string exists");
  }
}

const bool kTextTargetsAdded =
    AddFuzzTarget("kallsyms", FuzzKallsyms) && AddFuzzTarget("modules", FuzzModules) &&
    AddFuzzTarget("proc_files", FuzzProcFiles) && AddFuzzTarget("suppressions", FuzzSuppressions) &&
    AddFuzzTarget("option_values", FuzzOptionValues) &&
    AddFuzzTarget("expression", FuzzExpression) && AddFuzzTarget("format", FuzzFormat);

}  // namespace
}  // namespace kmem
