#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kmem/analysis/names/binary_store.h"
#include "kmem/analysis/names/kernel_listings.h"
#include "kmem/analysis/names/listing_excerpts.h"
#include "kmem/analysis/names/names.h"

namespace kmem {

inline constexpr std::string_view kKernelObject = "[kernel]";

// The kernel's half of Names: the capture's listings, then vmlinux and module files, then the
// user's kallsyms. Names that it gives are as the linker knows them.
class KernelNames {
 public:
  // `capture` and `binaries` must outlive this object.
  KernelNames(Capture& capture, BinaryStore& binaries, const SymbolSources& sources);
  KernelNames(const std::vector<SymbolListing>& listings, const History& history);

  Location Find(uint64_t address, uint64_t time_ns, Names::Use use, bool is_data);
  // Why a location from Find has no name, in the form that MissingNames takes.
  std::string Remedy(const Location& location);

  // For a location from Find, and not in a live view.
  BinaryStore::Binary& BinaryOf(const Location& location);
  std::optional<uint64_t> AddressInBinary(const Location& location);

  const std::vector<Notice>& notices() const { return notices_; }

 private:
  std::span<const SymbolListing> Listings();
  const ModuleLoad* FindModule(uint64_t address, uint64_t time_ns);
  const ModuleLoad* ModuleOf(const Location& location);
  std::span<const ModuleLoad> ListedModules();
  std::optional<KernelSymbol> FindSymbol(const ListingQuery& query);
  std::optional<KernelSymbol> FindInModuleFile(const ListingQuery& query);
  std::optional<KernelSymbol> FindInVmlinux(const ListingQuery& query);
  BinaryStore::Binary& Vmlinux();
  std::optional<uint64_t> Slide();
  std::optional<TextAnchor> Anchor();

  Capture* capture_ = nullptr;  // Null in a live view, as binaries_ is.
  BinaryStore* binaries_ = nullptr;
  const std::vector<SymbolListing>* listings_ = nullptr;  // Null until they are needed.
  std::optional<ListingExcerpts> excerpts_;               // They serve until then.
  const History& history_;
  std::vector<SymbolListing> named_listing_;  // From --kallsyms.
  // Modules that are known only from a copy of /proc/modules, by address.
  std::optional<std::vector<ModuleLoad>> listed_modules_;
  std::optional<std::optional<uint64_t>> slide_;
  std::vector<Notice> notices_;
};

}  // namespace kmem
