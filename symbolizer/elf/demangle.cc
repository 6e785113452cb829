#include "kmem/symbolizer/elf/demangle.h"

#include <cxxabi.h>

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>

namespace kmem {
namespace {

constexpr size_t kMaxMangledBytes = 1024;
constexpr size_t kMaxDemangledBytes = 16 << 10;
constexpr uint64_t kMaxDemangleWork = uint64_t{1} << 26;

// Each back-reference ("S0_", "T_") can repeat all that came before it, so 200 hostile bytes can
// stand for terabytes, and the demangler cannot be stopped once it has begun.
bool MayExpandWildly(std::string_view name) {
  std::map<std::string_view, uint64_t> uses;
  for (size_t at = 0; at < name.size(); ++at) {
    if (name[at] != 'S' && name[at] != 'T') continue;
    const size_t end = name.find_first_not_of("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", at);
    if (end == std::string_view::npos || name[end] != '_') continue;
    // An index has at most two digits after any zeros that pad it.
    const size_t digits = name.find_first_not_of('0', at + 1);
    if (end - digits <= 2) ++uses[name.substr(at, end - at)];
  }
  uint64_t work = name.size();
  for (const auto& [reference, count] : uses) {
    work *= count + 1;
    if (work > kMaxDemangleWork) return true;
  }
  return false;
}

}  // namespace

std::string Demangle(std::string_view name) {
  std::string plain(name);
  if (!name.starts_with("_Z") || name.size() > kMaxMangledBytes || MayExpandWildly(name)) {
    return plain;
  }
  const std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(plain.c_str(), nullptr, nullptr, nullptr), &std::free);
  if (!text || std::string_view(text.get()).size() > kMaxDemangledBytes) return plain;
  return text.get();
}

}  // namespace kmem
