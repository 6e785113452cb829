#include "kmem/cli/report/debuginfod.h"

#include <dlfcn.h>

#include <cstdlib>
#include <memory>

#include "kmem/io/unique_fd.h"

namespace kmem {
namespace {

// A length of 0 says that the build-id is in hex. Returns an open file, or a negative errno.
using DebuginfodFind = int(void* client, const unsigned char* build_id, int length, char** path);

template <typename Function>
Function* DebuginfodFunction(void* library, const char* name) {
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) {
    throw Error("--debuginfod: libdebuginfod.so.1 cannot be loaded; install libdebuginfod1");
  }
  return reinterpret_cast<Function*>(function);
}

}  // namespace

Names::Downloader MakeDebuginfodDownloader() {
  const char* urls = std::getenv("DEBUGINFOD_URLS");
  if (urls == nullptr || *urls == '\0') {
    throw Error("--debuginfod: DEBUGINFOD_URLS is empty; set it to the servers to ask");
  }
  void* library = dlopen("libdebuginfod.so.1", RTLD_NOW);
  auto* find_debug = DebuginfodFunction<DebuginfodFind>(library, "debuginfod_find_debuginfo");
  auto* find_binary = DebuginfodFunction<DebuginfodFind>(library, "debuginfod_find_executable");
  auto* end = DebuginfodFunction<void(void*)>(library, "debuginfod_end");
  const std::shared_ptr<void> client(DebuginfodFunction<void*()>(library, "debuginfod_begin")(),
                                     end);
  if (!client) throw Error("--debuginfod: libdebuginfod could not start");

  return [=](const std::string& build_id, bool debug) {
    char* path = nullptr;
    const UniqueFd file((debug ? find_debug : find_binary)(
        client.get(), reinterpret_cast<const unsigned char*>(build_id.c_str()), 0, &path));
    const std::unique_ptr<char, decltype(&std::free)> owned(path, &std::free);
    return std::string(file && owned ? owned.get() : "");
  };
}

}  // namespace kmem
