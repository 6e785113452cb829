#include "kmem/format/proc_modules.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <tuple>

#include "kmem/format/error.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// "NAME SIZE USE-COUNT USERS STATE ADDRESS [(TAINTS)]"
std::optional<ModuleLoad> ParseProcModulesLine(std::string_view line, std::string_view& state) {
  const std::string_view name = TakeWord(line);
  const std::optional<uint64_t> size = ParseDecimal(TakeWord(line));
  for (int skipped = 0; skipped < 2; ++skipped) TakeWord(line);
  state = TakeWord(line);
  const std::optional<uint64_t> address = ParseHex(TakeWord(line));
  if (!size || !address) return std::nullopt;
  return ModuleLoad{.name = std::string(name), .address = *address, .size = *size};
}

// The size counts parts that lie elsewhere: init code and, since Linux 6.4, all data.
void EndAtNeighbours(std::vector<ModuleLoad>& modules) {
  for (size_t i = 0; i + 1 < modules.size(); ++i) {
    modules[i].size = std::min(modules[i].size, modules[i + 1].address - modules[i].address);
  }
}

}  // namespace

ProcModules ParseProcModules(std::string_view text) {
  ProcModules result;
  bool any_line = false;
  LineReader lines(text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    std::string_view state;
    std::optional<ModuleLoad> module = ParseProcModulesLine(*line, state);
    if (!module) {
      throw Error(fmt::format(
          "line {} is not \"NAME SIZE COUNT USERS STATE ADDRESS\"; give a copy of the target's "
          "/proc/modules, not the output of lsmod",
          lines.line_number()));
    }
    any_line = true;
    if (state == "Loading") result.loading.insert(module->name);
    if (module->address != 0) result.modules.push_back(std::move(*module));
  }
  result.hidden = any_line && result.modules.empty();
  std::sort(result.modules.begin(), result.modules.end(), [](const auto& a, const auto& b) {
    return std::tie(a.address, a.name) < std::tie(b.address, b.name);
  });
  EndAtNeighbours(result.modules);
  return result;
}

}  // namespace kmem
