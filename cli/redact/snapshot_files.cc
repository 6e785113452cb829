#include "kmem/cli/redact/snapshot_files.h"

#include <algorithm>
#include <array>

#include "kmem/cli/redact/allow_list.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

struct LineMaps {
  StandIns& stand_ins;
  CodeMap& code;
};
using RedactedLine = std::optional<std::string>;

// Names of counters and their values. None has a path or a number in hex.
RedactedLine RedactCounterLine(std::string_view line, const LineMaps& /*maps*/) {
  if (!HasOnly(line, " \t_:(),.#+>-") || line.find("0x") != std::string_view::npos) return {};
  std::string_view rest = line;
  while (!rest.empty()) {
    const std::string_view word = TakeWord(rest);
    if (word.size() >= 8 && ParseHex(word) && !ParseDecimal(word)) return {};
  }
  return std::string(line);
}

RedactedLine RedactNumberLine(std::string_view line, const LineMaps& /*maps*/) {
  for (std::string_view rest = line; !rest.empty();) {
    if (!ParseNumber(TakeWord(rest))) return {};
  }
  return std::string(line);
}

RedactedLine RedactCacheLine(std::string_view line, const LineMaps& maps) {
  return maps.stand_ins.KernelText(line);
}

RedactedLine RedactCgroupLine(std::string_view line, const LineMaps& maps) {
  if (line.starts_with('/')) return maps.stand_ins.CgroupOf(line);
  std::string_view value = line;
  TakeWord(value);
  if (!ParseDecimal(Trim(value)) && Trim(value) != "max") return {};
  return RedactCounterLine(line, maps);
}

RedactedLine RedactRemovedCgroupLine(std::string_view line, const LineMaps& maps) {
  const std::string_view time = TakeWord(line);
  if (!ParseDecimal(time)) return {};
  return std::string(time) + " " + maps.stand_ins.CgroupOf(Trim(line));
}

RedactedLine RedactMissingLine(std::string_view line, const LineMaps& /*maps*/) {
  const std::string_view name = TakeWord(line);
  const std::string_view reason = TakeWord(line);
  if (!HasOnly(name, "_/") || name.starts_with('/') ||
      !IsAllowed(reason, "denied absent skipped failed")) {
    return {};
  }
  return std::string(name).append(" ").append(reason).append(" ").append(reason);
}

// "name+0x1a/0x40", or the address that the kernel prints where it has no name.
RedactedLine RedactFrameWord(std::string_view word, CodeMap& code) {
  if (word.starts_with("0x")) {
    const std::optional<uint64_t> address = ParseHex(word);
    if (!address) return {};
    const bool is_mark = *address == 0 || *address == UINT32_MAX || *address == UINT64_MAX;
    return Hex(is_mark ? *address : code.MapUnnamed(*address));
  }
  const size_t plus = word.find("+0x");
  if (plus == std::string_view::npos || !HasOnly(word.substr(0, plus), "_.$") ||
      !HasOnly(word.substr(plus + 1), "/")) {
    return {};
  }
  return std::string(word);
}

bool IsModuleWord(std::string_view word) {
  return word.starts_with('[') && word.ends_with(']') && HasOnly(word, "[]_-");
}

// The range becomes what kptr_restrict shows, and a device's physical address goes.
RedactedLine RedactVmallocLine(std::string_view line, const LineMaps& maps) {
  const size_t dash = line.substr(0, 24).find("-0x");
  if (!line.starts_with("0x") || dash == std::string_view::npos) return {};
  line.remove_prefix(dash + 3);
  TakeWord(line);
  const std::string_view size = TakeWord(line);
  if (!ParseDecimal(size)) return {};
  std::string text = std::string("0x0000000000000000-0x0000000000000000 ").append(size);
  for (bool first = true; !line.empty(); first = false) {
    const std::string_view word = TakeWord(line);
    const bool is_count = (word.starts_with("pages=") || word.starts_with('N')) &&
                          ParseDecimal(word.substr(word.find('=') + 1));
    if (is_count || IsModuleWord(word) ||
        IsAllowed(word,
                  "ioremap sparse vmalloc vmap user dma-coherent vpages vm_map_ram unpurged "
                  "vm_area lowmem static module")) {
      text.append(" ").append(word);
    } else if (const RedactedLine caller =
                   first ? RedactFrameWord(word, maps.code) : std::nullopt) {
      text.append(" ").append(*caller);
    }
  }
  return text;
}

RedactedLine RedactOwnerStackLine(std::string_view line, const LineMaps& maps) {
  if (Trim(line).empty() || line.starts_with("nr_base_pages:")) {
    return RedactCounterLine(line, maps);
  }
  const RedactedLine frame = RedactFrameWord(TakeWord(line), maps.code);
  if (!frame) return {};
  const std::string_view module = TakeWord(line);
  return " " + *frame + (IsModuleWord(module) ? " " + std::string(module) : "");
}

// A module that was built outside the kernel's tree has its builder's folders in each line.
RedactedLine RedactAllocinfoLine(std::string_view line, const LineMaps& /*maps*/) {
  const std::string_view bytes = TakeWord(line);
  const std::string_view calls = TakeWord(line);
  line = line.substr(line.rfind('/') + 1);
  if (!HasOnly(bytes, "-.") || !HasOnly(calls, "-") || line.find("func:") == line.npos) return {};
  return std::string(bytes).append(" ").append(calls).append(" ").append(Trim(line));
}

// BYTES OBJECTS SYMBOL MODULE CACHE. A symbol may well have many hex digits in its name.
RedactedLine RedactHolderLine(std::string_view line, const LineMaps& maps) {
  std::string text;
  for (int i = 0; i < 4; ++i) {
    const std::string_view word = TakeWord(line);
    if (word.empty() || word.starts_with("0x")) return {};
    text.append(word).append(" ");
  }
  return text + maps.stand_ins.KernelText(Trim(line));
}

struct FileRule {
  std::string_view names;
  RedactedLine (*redact)(std::string_view line, const LineMaps& maps);
};

constexpr auto kFileRules = std::to_array<FileRule>({
    {"meminfo vmstat zoneinfo buddyinfo pagetypeinfo cgroups net/sockstat", RedactCounterLine},
    {"kpageflags dying_cgroups", RedactNumberLine},
    {"slabinfo slab_aliases slab_reclaimable dma_buffers", RedactCacheLine},
    {"cgroup_v1 cgroup_v2", RedactCgroupLine},
    {"removed_cgroups", RedactRemovedCgroupLine},
    {"missing", RedactMissingLine},
    {"vmallocinfo", RedactVmallocLine},
    {"page_owner_stacks", RedactOwnerStackLine},
    {"allocinfo", RedactAllocinfoLine},
    {"holders", RedactHolderLine},
});

}  // namespace

std::optional<std::string> RedactSnapshotFile(std::string_view name, std::string_view text,
                                              StandIns& stand_ins, CodeMap& code) {
  for (const FileRule& rule : kFileRules) {
    if (!IsAllowed(name, rule.names)) continue;
    std::string redacted;
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      if (const RedactedLine kept = rule.redact(line, {stand_ins, code})) {
        redacted.append(*kept).append("\n");
      }
    }
    return redacted;
  }
  return std::nullopt;
}

}  // namespace kmem
