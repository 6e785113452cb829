#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "kmem/analysis/names/names.h"
#include "kmem/symbolizer/elf/binary_finder.h"
#include "kmem/symbolizer/elf/elf_symbols.h"

namespace kmem {

// The binaries of a recording, each read when first needed: from the capture, then from the
// sources that the user named. Each accessor gives null for what cannot be had.
class BinaryStore {
 public:
  class Binary {
   public:
    const WantedBinary& wanted() const { return wanted_; }

   private:
    friend class BinaryStore;
    // Empty until it has been looked for.
    using Slot = std::optional<std::unique_ptr<ElfFile>>;

    WantedBinary wanted_;
    Slot headers_, debug_symbols_, code_, lines_;
    std::optional<ElfSymbols> symbols_;
  };

  // `capture` must outlive the store.
  BinaryStore(Capture& capture, const SymbolSources& sources);

  void set_downloader(Names::Downloader downloader) { downloader_ = std::move(downloader); }

  // The reference stays valid. A missing id is taken from the capture's list of objects.
  Binary& Get(WantedBinary wanted);

  // The kernel, its modules, the stored binaries, and any that were asked for.
  std::vector<Binary*> All();

  // Notes it if -k names another kernel's file.
  void CheckVmlinux(const Binary& kernel);

  const ElfFile* Headers(Binary& binary);
  const ElfSymbols* Symbols(Binary& binary);
  const ElfFile* Code(Binary& binary);
  const ElfFile* Lines(Binary& binary);

  void Refuse(std::string message);
  std::vector<Notice> notices() const;

 private:
  const ObjectInfo* FindListed(const WantedBinary& wanted) const;
  std::unique_ptr<ElfFile> Load(const WantedBinary& wanted,
                                std::initializer_list<ObjectContent> contents,
                                const BinaryFinder::Suits& suits);
  std::unique_ptr<ElfFile> LoadStored(const WantedBinary& wanted, ObjectContent content);
  std::unique_ptr<ElfFile> Download(const WantedBinary& wanted, bool debug);
  std::unique_ptr<ElfFile> KeepSymbols(std::unique_ptr<ElfFile> file);

  Capture& capture_;
  BinaryFinder finder_;
  Names::Downloader downloader_;
  std::map<std::tuple<ObjectKind, std::string, std::string>, Binary> binaries_;
  std::vector<Notice> notices_;
};

}  // namespace kmem
