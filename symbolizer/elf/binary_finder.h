#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kmem/format/error.h"
#include "kmem/format/facts.h"
#include "kmem/format/history_record.h"
#include "kmem/format/object.h"
#include "kmem/format/symbol_sources.h"
#include "kmem/symbolizer/elf/elf_file.h"
#include "kmem/symbolizer/elf/module_files.h"

namespace kmem {

// What a recording says of a binary. Any of the texts may be empty, and none is trusted.
struct WantedBinary {
  ObjectKind kind = ObjectKind::kUser;
  std::string id;
  std::string path;        // On the target.
  std::string module;      // A module's name.
  std::string debug_link;  // What the binary calls its debug file.
};

WantedBinary WantedKernel(const Target& target);
WantedBinary WantedModule(const ModuleLoad& module);
WantedBinary WantedMapping(const Mapping& mapping);

struct FoundBinary {
  std::unique_ptr<ElfFile> file;  // Null if there is none.
  std::string path;               // Where the target would have it.
};

// Looks for binaries in the places that the user named, and checks their ids. A file in such a
// place is taken on trust, with a notice, when the recording has no id to check.
class BinaryFinder {
 public:
  enum class ThisMachine {
    kIgnored,
    kIfIdMatches,  // Its files are tried too, last.
    kIsTarget,     // Its modules are also taken on trust.
  };

  // Throws Error for a named file or directory that cannot be read.
  BinaryFinder(SymbolSources sources, ThisMachine this_machine);

  void set_release(std::string release) { release_ = std::move(release); }

  // The first matching file, be it the binary or its debug file, for which `suits` holds.
  using Suits = std::function<bool(const ElfFile&)>;
  FoundBinary Find(const WantedBinary& wanted, const Suits& suits);

  // Files that were refused or taken on trust.
  const std::vector<Notice>& notices() const { return notices_; }

 private:
  struct Candidate {
    std::string root;
    std::string path;
    bool trusted = false;  // It needs no id.
    bool by_id = false;    // Its path says nothing of the target.
  };

  std::vector<Candidate> Candidates(const WantedBinary& wanted);
  void AddBelowRoot(const std::string& root, const WantedBinary& wanted, bool trusted,
                    std::vector<Candidate>& candidates);
  std::vector<std::string> ModulePaths(const std::string& root, const WantedBinary& wanted);
  bool Accept(const ElfFile& file, const WantedBinary& wanted, bool trusted);
  void Note(Notice notice);

  SymbolSources sources_;
  ThisMachine this_machine_;
  std::string release_;
  std::optional<InputFile> vmlinux_;  // Unpacked once.
  std::map<std::string, ModuleFiles> module_trees_;
  std::vector<Notice> notices_;
};

std::string WrongIdMessage(const std::string& name, const std::string& actual,
                           const std::string& recorded);

// A regular file, or nothing: a device or a pipe at that path is not even opened.
std::optional<InputFile> OpenRegularFile(const std::string& path);

// Another handle on the same file.
InputFile DuplicateFile(const InputFile& file);

}  // namespace kmem
