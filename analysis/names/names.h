#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/error.h"
#include "kmem/format/history.h"
#include "kmem/format/kernel_symbols.h"
#include "kmem/format/symbol_sources.h"

namespace kmem {

class Capture;
class ElfFile;
class ElfSymbols;

// What is known of an address. The views live as long as the Names that gave them.
struct Location {
  std::string_view symbol;         // Demangled. Empty if unknown.
  std::optional<uint64_t> offset;  // From the symbol's start.
  // "[kernel]", a module's name or a file's path. Empty if unknown.
  std::string_view object;
  bool in_module = false;
  std::string_view object_id;  // Empty if unknown.
  // The same place in a user-space binary's own addresses, whatever ASLR did. For a binary that
  // cannot be had it is the offset in the file.
  std::optional<uint64_t> object_address;

  // What was asked, so that Names can find the place in a binary later.
  uint64_t address = 0;
  std::string_view linker_symbol;
  bool is_placed = false;  // object_address is more than an offset in the file.
  bool in_kernel = false;  // Modules too.
  bool is_return_address = false;
  bool is_sample = false;  // An instruction that was running, and not the one after a call.
};

// A place in an ELF file, which lives as long as the Names that gave it.
struct BinaryPlace {
  const ElfFile* file = nullptr;
  uint64_t address = 0;                 // In the file's own addresses.
  const ElfSymbols* symbols = nullptr;  // Of that binary. Null if they cannot be read.
};

// Names kernel and user addresses as they were at a given time, from the capture first and then
// from the sources that the user named. It never looks at the machine that it runs on.
class Names {
 public:
  // `capture` must outlive this object.
  Names(Capture& capture, const SymbolSources& sources);
  // For a live view: kernel names alone. Both must outlive this object, and may grow meanwhile.
  Names(const std::vector<SymbolListing>& listings, const History& history);
  ~Names();

  // A return address is named by the call before it, as the kernel's stack dumps do; its offset
  // is still that of the address itself. The kernel prints a call_site as kExact. The ip of a
  // sample is kSample: it is named as kExact is, but it gets its own line and not a call's.
  enum class Use { kExact, kReturnAddress, kSample };

  Location Kernel(uint64_t address, uint64_t time_ns, Use use = Use::kExact);
  Location User(int32_t pid, uint64_t address, uint64_t time_ns, Use use = Use::kExact);

  // The variable that holds a data address: `symbol` is its bare name. Outside binaries `object`
  // is "[heap]", "[stack]", "[anon]" or a mapped file's path, and empty where nothing is known to
  // be mapped. Neither counts an address as unnamed merely because it is in no variable.
  Location UserData(int32_t pid, uint64_t address, uint64_t time_ns);
  // `object` is empty unless the address is in the kernel's image or a module.
  Location KernelData(uint64_t address, uint64_t time_ns);

  // The place in a file that has the instructions, or DWARF. Failures are counted in notices().
  enum class Need { kCode, kLines };
  std::optional<BinaryPlace> FindInBinary(const Location& location, Need need);

  // These say that such a file had nothing for the place after all, or could not be read.
  void CountWithoutLine(const Location& location);
  void NoteUnusable(std::string message);

  // The start of each function of that name in the binaries that can be had, touched or not.
  std::vector<Location> FindFunctions(std::string_view name);

  // The last resort for a binary or its debug file: gives the path of a copy, or nothing.
  using Downloader = std::function<std::string(const std::string& build_id, bool debug)>;
  void set_downloader(Downloader downloader);

  // Refused files, hidden symbols, and how many of the addresses that were asked for stayed
  // unnamed, with the file that would name them.
  std::vector<Notice> notices() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// "name+0x1a"; the name alone if the offset is unknown; the address if there is no name.
std::string FormatLocation(const Location& location, uint64_t address);

// Whether `symbol` is the function `name`, one of its overloads, or a clone such as "name.isra.0".
bool NamesFunction(std::string_view name, std::string_view symbol);

}  // namespace kmem
