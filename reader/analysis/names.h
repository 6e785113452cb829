#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/history.h"
#include "kmem/format/symbol_sources.h"

namespace kmem {

class Capture;

// What is known of an address. The views live as long as the Names that gave them.
struct Location {
  std::string_view symbol;         // Demangled. Empty if unknown.
  std::optional<uint64_t> offset;  // From the symbol's start.
  // "[kernel]", a module's name or a file's path. Empty if unknown.
  std::string_view object;
  bool in_module = false;
  std::string_view object_id;  // Empty if unknown.
  // The same place in the binary's own addresses, whatever ASLR did.
  std::optional<uint64_t> object_address;
};

// Names kernel and user addresses as they were at a given time, from the capture first and then
// from the sources that the user named. It never looks at the machine that it runs on.
class Names {
 public:
  // `capture` must outlive this object.
  Names(Capture& capture, SymbolSources sources);
  // For a live view: kernel names alone. Both must outlive this object, and may grow meanwhile.
  Names(const std::vector<SymbolListing>& listings, const History& history);
  ~Names();

  // A return address is named by the call before it, as the kernel's stack dumps do; its offset
  // is still that of the address itself. The kernel prints a call_site as kExact.
  enum class Use { kExact, kReturnAddress };

  Location Kernel(uint64_t address, uint64_t time_ns, Use use = Use::kExact);
  Location User(int32_t pid, uint64_t address, uint64_t time_ns, Use use = Use::kExact);

  // Refused files, hidden symbols, and how many of the addresses that were asked for stayed
  // unnamed, with the file that would name them.
  std::vector<Notice> notices() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// "name+0x1a"; the name alone if the offset is unknown; the address if there is no name.
std::string FormatLocation(const Location& location, uint64_t address);

}  // namespace kmem
