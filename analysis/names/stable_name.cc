#include "kmem/analysis/names/stable_name.h"

#include <array>

namespace kmem {
namespace {

// SYSCALL_DEFINE makes several functions of one body, and which of them holds the code varies.
constexpr std::array<std::string_view, 11> kSyscallWrappers = {
    "__x64_sys_",     "__ia32_sys_", "__arm64_sys_", "__s390x_sys_", "__s390_sys_", "__riscv_sys_",
    "__powerpc_sys_", "__se_sys_",   "__do_sys_",    "SyS_",         "SYSC_"};

}  // namespace

std::string StableFunctionName(std::string_view symbol) {
  // Big-endian ppc64 has a dot before the name of a function's code.
  if (symbol.size() > 1 && symbol.front() == '.') symbol.remove_prefix(1);
  // C names have no dot, so all that follows one is the compiler's: .isra, .part, .cold, .llvm.
  symbol = symbol.substr(0, symbol.find('.', 1));

  constexpr std::string_view kUnprofiled = "_noprof";
  if (symbol.size() > kUnprofiled.size() && symbol.ends_with(kUnprofiled)) {
    symbol.remove_suffix(kUnprofiled.size());
  }
  for (const std::string_view wrapper : kSyscallWrappers) {
    if (symbol.starts_with(wrapper)) return "sys_" + std::string(symbol.substr(wrapper.size()));
  }
  return std::string(symbol);
}

}  // namespace kmem
