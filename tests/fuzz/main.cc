// All fuzz targets are one program, which saves a long link for each. KMEM_FUZZ_TARGET names the
// one to run; without it, the program lists them.
#include <cstdint>
#include <map>

#include "fuzz/target.h"
#include "kmem/format/error.h"

namespace kmem {
namespace {

std::map<std::string, FuzzTarget>& FuzzTargets() {
  static std::map<std::string, FuzzTarget> targets;
  return targets;
}

FuzzTarget chosen_target = nullptr;

}  // namespace

bool AddFuzzTarget(const char* name, FuzzTarget target) noexcept {
  return FuzzTargets().emplace(name, target).second;
}

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* name = std::getenv("KMEM_FUZZ_TARGET");
  if (name == nullptr) {
    for (const auto& target : FuzzTargets()) std::puts(target.first.c_str());
    std::exit(0);
  }
  Require(FuzzTargets().contains(name), "KMEM_FUZZ_TARGET names a target");
  chosen_target = FuzzTargets()[name];
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    chosen_target({reinterpret_cast<const char*>(data), size});
  } catch (const Error& error) {
    Require(*error.what() != '\0', "a refusal gives its cause");
  }
  return 0;
}

}  // namespace kmem
