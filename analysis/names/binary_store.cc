#include "kmem/analysis/names/binary_store.h"

#include <algorithm>
#include <new>

#include "kmem/reader/capture.h"
#include "kmem/symbolizer/elf/elf_excerpt.h"
#include "kmem/symbolizer/elf/object_id.h"

namespace kmem {
namespace {

// False for a debug file made by objcopy, whose segments no longer say where they were.
bool HasFileOffsets(const ElfFile& file) {
  return std::none_of(file.segments().begin(), file.segments().end(), [](const ElfSegment& part) {
    return part.executable && part.file_size == 0;
  });
}

bool IsListedAs(const ObjectInfo& object, const WantedBinary& wanted) {
  if (object.kind != wanted.kind || object.id.empty()) return false;
  if (wanted.kind == ObjectKind::kModule) return ModuleNameOfFile(object.path) == wanted.module;
  return wanted.kind == ObjectKind::kKernel || object.path == wanted.path;
}

}  // namespace

BinaryStore::BinaryStore(Capture& capture, const SymbolSources& sources)
    : capture_(capture), finder_(sources, BinaryFinder::ThisMachine::kIgnored) {
  finder_.set_release(capture.facts().target.release.value_or(""));
}

BinaryStore::Binary& BinaryStore::Get(WantedBinary wanted) {
  const auto [entry, is_new] = binaries_.try_emplace(
      {wanted.kind, wanted.id, wanted.kind == ObjectKind::kModule ? wanted.module : wanted.path});
  if (is_new) {
    if (const ObjectInfo* listed = wanted.id.empty() ? FindListed(wanted) : nullptr) {
      wanted.id = listed->id;
    }
    entry->second.wanted_ = std::move(wanted);
  }
  return entry->second;
}

std::vector<BinaryStore::Binary*> BinaryStore::All() {
  Get(WantedKernel(capture_.facts().target));
  for (const History::LoadedModule* loaded : capture_.history().modules()) {
    Get(WantedModule(loaded->module));
  }
  for (const ObjectInfo& object : capture_.objects()) {
    if (object.kind == ObjectKind::kUser || object.kind == ObjectKind::kVdso) {
      Get({object.kind, object.id, object.path});
    }
  }
  std::vector<Binary*> all;
  for (auto& [key, binary] : binaries_) all.push_back(&binary);
  return all;
}

// `add` cannot amend the mappings of an import that had no ids, so its objects go by their paths.
// A recorder gives an id to every file that it could open, and another file of that path is not it.
const ObjectInfo* BinaryStore::FindListed(const WantedBinary& wanted) const {
  const std::optional<std::string>& source = capture_.facts().recording.source;
  const bool recorded = source == "bpf" || source == "perf" || source == "tracefs";
  if (recorded && (wanted.kind == ObjectKind::kUser || wanted.kind == ObjectKind::kVdso)) {
    return nullptr;
  }
  const ObjectInfo* found = nullptr;
  for (const ObjectInfo& object : capture_.objects()) {
    if (!IsListedAs(object, wanted)) continue;
    if (found != nullptr && found->id != object.id) return nullptr;
    found = &object;
  }
  return found;
}

void BinaryStore::CheckVmlinux(const Binary& kernel) {
  finder_.Find(kernel.wanted_, [](const ElfFile&) { return true; });
}

const ElfFile* BinaryStore::Headers(Binary& binary) {
  if (!binary.headers_) {
    std::unique_ptr<ElfFile> file =
        Load(binary.wanted_, {ObjectContent::kSymbols, ObjectContent::kFull}, HasFileOffsets);
    if (!file) {
      file = Load(binary.wanted_, {ObjectContent::kDebug}, [](const ElfFile&) { return true; });
    }
    if (file) binary.wanted_.debug_link = file->debug_link();
    binary.headers_ = KeepSymbols(std::move(file));
  }
  return binary.headers_->get();
}

const ElfSymbols* BinaryStore::Symbols(Binary& binary) {
  if (binary.symbols_) return &*binary.symbols_;
  const ElfFile* file = Headers(binary);
  if (file == nullptr) return nullptr;
  if (!file->has_full_symbols()) {
    binary.debug_symbols_ =
        KeepSymbols(Load(binary.wanted_, {ObjectContent::kDebug}, &ElfFile::has_full_symbols));
    if (*binary.debug_symbols_) file = binary.debug_symbols_->get();
  }
  return &binary.symbols_.emplace(*file);
}

const ElfFile* BinaryStore::Code(Binary& binary) {
  if (!binary.code_) {
    binary.code_ = Load(binary.wanted_, {ObjectContent::kFull}, &ElfFile::has_code);
  }
  return binary.code_->get();
}

const ElfFile* BinaryStore::Lines(Binary& binary) {
  if (binary.code_ && *binary.code_ && (*binary.code_)->has_lines()) return binary.code_->get();
  if (!binary.lines_) {
    Headers(binary);  // For the name of its debug file.
    binary.lines_ =
        Load(binary.wanted_, {ObjectContent::kDebug, ObjectContent::kFull}, &ElfFile::has_lines);
  }
  return binary.lines_->get();
}

std::unique_ptr<ElfFile> BinaryStore::Load(const WantedBinary& wanted,
                                           std::initializer_list<ObjectContent> contents,
                                           const BinaryFinder::Suits& suits) {
  for (const ObjectContent content : contents) {
    std::unique_ptr<ElfFile> file = LoadStored(wanted, content);
    if (file && suits(*file)) return file;
  }
  if (FoundBinary found = finder_.Find(wanted, suits); found.file) return std::move(found.file);
  std::unique_ptr<ElfFile> file = Download(wanted, *contents.begin() == ObjectContent::kDebug);
  return file && suits(*file) ? std::move(file) : nullptr;
}

std::unique_ptr<ElfFile> BinaryStore::LoadStored(const WantedBinary& wanted,
                                                 ObjectContent content) {
  if (wanted.id.empty()) return nullptr;
  const std::string name = capture_.name() + ": object " + wanted.id;
  try {
    if (std::optional<std::string> bytes = capture_.ReadObject(wanted.id, content)) {
      auto file = std::make_unique<ElfFile>(std::move(*bytes), name);
      if (file->build_id().empty() || SameObjectId(wanted.id, file->build_id())) return file;
      Refuse(WrongIdMessage(name, file->build_id(), wanted.id));
    }
  } catch (const Error& error) {
    Refuse(error.what());
  } catch (const std::bad_alloc&) {
    Refuse(name + ": does not fit in memory");
  }
  return nullptr;
}

std::unique_ptr<ElfFile> BinaryStore::Download(const WantedBinary& wanted, bool debug) {
  if (!downloader_ || !IsBuildId(wanted.id)) return nullptr;
  std::optional<InputFile> copy = OpenRegularFile(downloader_(wanted.id, debug));
  if (!copy) return nullptr;
  try {
    auto file = std::make_unique<ElfFile>(std::move(*copy));
    if (SameObjectId(wanted.id, file->build_id())) return file;
    Refuse(WrongIdMessage(file->name(), file->build_id(), wanted.id));
  } catch (const Error& error) {
    Refuse(error.what());
  }
  return nullptr;
}

// A report may name addresses in hundreds of binaries, and needs only a small part of each.
std::unique_ptr<ElfFile> BinaryStore::KeepSymbols(std::unique_ptr<ElfFile> file) {
  if (!file) return nullptr;
  try {
    const ElfExcerpt excerpt = ElfExcerpt::Symbols(*file);
    return std::make_unique<ElfFile>(excerpt.Read(0, excerpt.size()), file->name());
  } catch (const Error& error) {
    Refuse(error.what());
    return nullptr;
  }
}

void BinaryStore::Refuse(std::string message) {
  AddNotice(notices_, {"object_refused", std::move(message)});
}

std::vector<Notice> BinaryStore::notices() const {
  std::vector<Notice> all = finder_.notices();
  all.insert(all.end(), notices_.begin(), notices_.end());
  return all;
}

}  // namespace kmem
