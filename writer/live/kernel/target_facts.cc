#include "kmem/writer/live/kernel/target_facts.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/personality.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "kmem/format/bytes.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/writer/objects/running_kernel.h"

namespace kmem {
namespace {

std::optional<std::string> ReadTrimmedFile(const std::string& path) {
  const std::optional<std::string> text = TryReadFile(path);
  if (!text) return std::nullopt;
  return std::string(Trim(*text));
}

std::vector<uint32_t> ReadNumberList(const std::string& path) {
  return ParseCpuList(ReadTrimmedFile(path).value_or("")).value_or(std::vector<uint32_t>{});
}

std::vector<NumaNode> ReadNumaNodes(const std::string& root, const std::vector<uint32_t>& cpus) {
  const std::string system = root + "/sys/devices/system";
  std::vector<NumaNode> nodes;
  for (const uint32_t id : ReadNumberList(system + "/node/online")) {
    nodes.push_back({id, ReadNumberList(fmt::format("{}/node/node{}/cpulist", system, id))});
  }
  // A kernel without CONFIG_NUMA has a /sys with no nodes in it.
  if (nodes.empty() && access((system + "/cpu").c_str(), F_OK) == 0) nodes.push_back({0, cpus});
  return nodes;
}

// Under `linux32`, uname names the 32-bit architecture although the kernel has 64 bits.
utsname KernelUname() {
  constexpr unsigned long kQuery = 0xffffffff;  // NOLINT(google-runtime-int)
  const auto persona = static_cast<unsigned>(personality(kQuery));
  const bool disguised = (persona & PER_MASK) == PER_LINUX32;
  if (disguised) personality(persona & ~unsigned{PER_MASK});
  utsname names{};
  uname(&names);
  if (disguised) personality(persona);
  return names;
}

}  // namespace

std::vector<uint32_t> ReadOnlineCpus(const std::string& root) {
  std::vector<uint32_t> cpus = ReadNumberList(root + "/sys/devices/system/cpu/online");
  if (!cpus.empty()) return cpus;
  const std::string stat = TryReadFile(root + "/proc/stat").value_or("");
  LineReader lines(stat);
  while (auto line = lines.Next()) {
    const std::string_view word = TakeWord(*line);
    if (!word.starts_with("cpu")) continue;
    if (const auto cpu = ParseDecimal(word.substr(3))) cpus.push_back(static_cast<uint32_t>(*cpu));
  }
  if (cpus.empty()) {
    throw Error("/sys/devices/system/cpu/online: cannot learn the CPUs; mount /proc and /sys");
  }
  return cpus;
}

void ParsePageTypeInfo(std::string_view text, Target& target) {
  constexpr std::string_view kOrder = "Page block order:";
  constexpr std::string_view kTypes = "Number of blocks type";
  LineReader lines(text);
  while (auto line = lines.Next()) {
    if (line->starts_with(kOrder)) {
      const auto order = ParseDecimal(Trim(line->substr(kOrder.size())));
      if (order) target.pageblock_order = static_cast<uint32_t>(*order);
    } else if (line->starts_with(kTypes) && target.migrate_types.empty()) {
      line->remove_prefix(kTypes.size());
      for (auto word = TakeWord(*line); !word.empty(); word = TakeWord(*line)) {
        std::string& name = target.migrate_types.emplace_back(word);
        for (char& c : name) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
      }
    }
  }
}

Target ReadTarget(const std::string& root) {
  Target target;
  const utsname names = KernelUname();
  target.hostname = names.nodename;
  target.release = names.release;
  target.arch = names.machine;
  target.byte_order = kHostByteOrder;
  target.page_size = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  struct sysinfo memory {};
  if (sysinfo(&memory) == 0) target.memory_bytes = uint64_t{memory.totalram} * memory.mem_unit;
  target.kernel_command_line = ReadTrimmedFile(root + "/proc/cmdline");
  target.kernel_build_id = RunningKernelBuildId();
  target.boot_id = ReadTrimmedFile(root + "/proc/sys/kernel/random/boot_id");
  target.cpus = ReadOnlineCpus(root);
  const size_t possible = ReadNumberList(root + "/sys/devices/system/cpu/possible").size();
  if (possible != 0) target.possible_cpus = static_cast<uint32_t>(possible);
  target.nodes = ReadNumaNodes(root, target.cpus);
  ParsePageTypeInfo(TryReadFile(root + "/proc/pagetypeinfo").value_or(""), target);
  return target;
}

KernelSymbols ReadKernelSymbols(const std::string& root) {
  return KernelSymbols::Parse(TryReadFile(root + "/proc/kallsyms").value_or(""));
}

KernelSymbols ReadModuleSymbols(const std::vector<std::string>& modules, const std::string& root) {
  const UniqueFd file(open((root + "/proc/kallsyms").c_str(), O_RDONLY | O_CLOEXEC));
  const auto wanted = [&](std::string_view line) {
    if (!line.ends_with(']')) return false;
    line.remove_suffix(1);
    line.remove_prefix(line.rfind('[') + 1);
    return std::find(modules.begin(), modules.end(), line) != modules.end();
  };
  std::string kept;
  std::string unread;
  std::array<char, 16384> block{};
  for (ssize_t count = 0; (count = read(file.get(), block.data(), block.size())) > 0;) {
    unread.append(block.data(), static_cast<size_t>(count));
    const size_t whole_lines = unread.rfind('\n') + 1;
    LineReader lines(std::string_view(unread).substr(0, whole_lines));
    while (const auto line = lines.Next()) {
      if (wanted(*line)) kept.append(*line).push_back('\n');
    }
    unread.erase(0, whole_lines);
  }
  return KernelSymbols::Parse(std::move(kept));
}

std::optional<TextAnchor> FindTextAnchor(const KernelSymbols& symbols) {
  for (const char* name : {"_text", "_stext"}) {
    if (const auto address = symbols.AddressOf(name)) return TextAnchor{name, *address};
  }
  return std::nullopt;
}

}  // namespace kmem
