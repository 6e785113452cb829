#include "kmem/writer/objects/object_queue.h"

#include <fmt/core.h>

#include "kmem/symbolizer/elf/object_id.h"

namespace kmem {
namespace {

constexpr size_t kMaxOpenRequests = 64;
constexpr size_t kMaxCopyFailures = 10;
// Compressing this much takes about a millisecond, which is as long as events should wait.
constexpr size_t kLivePartBytes = 256 << 10;

std::unique_ptr<ElfFile> OwnVdsoWithId(const std::string& id) {
  std::string bytes = OwnVdso();
  if (bytes.empty()) return nullptr;
  auto file = std::make_unique<ElfFile>(std::move(bytes), "[vdso]");
  return SameObjectId(id, ObjectIdOf(*file)) ? std::move(file) : nullptr;
}

}  // namespace

ObjectQueue::ObjectQueue(const ArchiveOptions& options, HeldFiles& held)
    : policy_(options.policy),
      live_(options.mode == ArchiveOptions::Mode::kLive),
      vmlinux_named_(!options.sources.vmlinux.empty()),
      held_(held),
      finder_(options.sources, live_ ? BinaryFinder::ThisMachine::kIsTarget
                                     : BinaryFinder::ThisMachine::kIfIdMatches) {
  for (const ObjectInfo& object : options.stored) {
    stored_[{object.id, object.content}] = object.size;
  }
}

bool ObjectQueue::IsNew(const WantedBinary& wanted) {
  return requested_.insert(wanted.id.empty() ? wanted.module + wanted.path : wanted.id).second;
}

void ObjectQueue::WantMapping(const Mapping& code, int32_t pid) {
  if (requested_.contains(code.object_id)) return;
  Request request{WantedMapping(code), policy_};
  if (!IsNew(request.wanted)) return;
  if (live_) {
    request.mapping = code;
    request.mapping->pid = pid;
    // The process may be gone by the time that its turn comes.
    if (requests_.size() < kMaxOpenRequests && policy_ != ObjectPolicy::kNone &&
        !code.object_id.empty()) {
      request.file = held_.Open(*request.mapping);
    }
  }
  requests_.push_back(std::move(request));
}

void ObjectQueue::WantModule(const ModuleLoad& module) {
  Request request{WantedModule(module), policy_};
  if (IsNew(request.wanted)) requests_.push_back(std::move(request));
}

// vmlinux is large. It goes in whole only on request, and in part only in place of kallsyms.
void ObjectQueue::WantKernel(const Target& target, bool has_kernel_symbols) {
  const bool whole =
      policy_ == ObjectPolicy::kFull || (policy_ == ObjectPolicy::kDefault && vmlinux_named_);
  if (!whole && !vmlinux_named_ && has_kernel_symbols) return;
  Request request{WantedKernel(target), whole ? ObjectPolicy::kFull : ObjectPolicy::kSymbols};
  if (IsNew(request.wanted)) requests_.push_back(std::move(request));
}

bool ObjectQueue::Step(Sink& sink) {
  if (!copies_.empty()) {
    ObjectCopy& copy = copies_.front();
    std::string part;
    try {
      part = copy.ReadPart(live_ ? kLivePartBytes : kObjectPartBytes);
    } catch (const Error& error) {
      if (failures_.size() < kMaxCopyFailures) failures_.push_back({"object_lost", error.what()});
    }
    if (!part.empty()) copy.WritePart(sink, part);
    if (part.empty() || copy.done()) copies_.pop_front();
  } else if (!requests_.empty()) {
    Request request = std::move(requests_.front());
    requests_.pop_front();
    Prepare(std::move(request), sink);
  }
  return !copies_.empty() || !requests_.empty();
}

void ObjectQueue::Prepare(Request request, Sink& sink) {
  bool is_found = false;
  try {
    FoundBinary found = request.policy == ObjectPolicy::kNone ? FoundBinary() : Locate(request);
    is_found = found.file != nullptr;
    if (is_found) QueueForms(request, std::move(found));
  } catch (const Error& error) {
    if (failures_.size() < kMaxCopyFailures) failures_.push_back({"object_lost", error.what()});
  }
  if (!is_found) NoteMissing(request, sink);
  if (request.mapping) held_.Release(request.wanted.id);
}

FoundBinary ObjectQueue::Locate(Request& request) {
  const WantedBinary& wanted = request.wanted;
  if (request.mapping && wanted.id.empty()) return {};
  if (request.mapping && !request.file) request.file = held_.Open(*request.mapping);
  if (wanted.kind == ObjectKind::kVdso && !request.file) request.file = OwnVdsoWithId(wanted.id);
  if (request.file) return {std::move(request.file), wanted.path};
  FoundBinary found = finder_.Find(wanted, &ElfFile::has_code);
  return found.file ? std::move(found) : finder_.Find(wanted, [](const ElfFile&) { return true; });
}

void ObjectQueue::QueueForms(Request& request, FoundBinary found) {
  WantedBinary& wanted = request.wanted;
  if (wanted.id.empty()) wanted.id = ObjectIdOf(*found.file);
  wanted.debug_link = found.file->debug_link();
  if (wanted.kind == ObjectKind::kModule) {
    wanted.path =
        ModuleNameOfFile(found.path) == wanted.module ? found.path : "/" + wanted.module + ".ko";
  }
  ObjectInfo info{wanted.id, wanted.path, wanted.kind, ObjectContent::kSymbols};
  const bool whole = request.policy != ObjectPolicy::kSymbols;
  const bool wants_debug = request.policy == ObjectPolicy::kFull;
  if (whole && found.file->has_code()) info.content = ObjectContent::kFull;
  const bool has_lines = info.content == ObjectContent::kFull && found.file->has_lines();
  QueueCopy(info, std::move(found.file));
  if (!wants_debug || has_lines) return;
  info.content = ObjectContent::kDebug;
  QueueCopy(info, finder_.Find(wanted, &ElfFile::has_lines).file);
}

void ObjectQueue::QueueCopy(ObjectInfo info, std::unique_ptr<ElfFile> file) {
  if (!file) return;
  if (info.content == ObjectContent::kSymbols && Has(info.id, ObjectContent::kFull)) return;
  // An unstripped copy of a binary that is stored stripped serves as its debug file.
  const auto whole = stored_.find({info.id, ObjectContent::kFull});
  if (whole != stored_.end() && whole->second < file->size() && file->has_lines()) {
    info.content = ObjectContent::kDebug;
  }
  if (stored_.try_emplace({info.id, info.content}, file->size()).second) {
    copies_.emplace_back(std::move(info), std::move(file));
  }
}

void ObjectQueue::NoteMissing(const Request& request, Sink& sink) {
  const WantedBinary& wanted = request.wanted;
  if (wanted.kind == ObjectKind::kKernel || HasAny(wanted.id)) return;
  const std::string path = wanted.path.empty() ? wanted.module + ".ko" : wanted.path;
  if (request.policy != ObjectPolicy::kNone) missing_.insert(path);
  if (!wanted.id.empty() && stored_.try_emplace({wanted.id, ObjectContent::kNone}).second) {
    sink.BeginObject({wanted.id, path, wanted.kind});
  }
}

bool ObjectQueue::Has(const std::string& id, ObjectContent content) const {
  return stored_.contains({id, content});
}

bool ObjectQueue::HasAny(const std::string& id) const {
  return Has(id, ObjectContent::kFull) || Has(id, ObjectContent::kSymbols);
}

void ObjectQueue::Reset() {
  requested_.clear();
  stored_.clear();
  held_.NeedAllAgain();
}

std::vector<Notice> ObjectQueue::notices() const {
  constexpr size_t kListed = 3;
  std::vector<Notice> all = finder_.notices();
  all.insert(all.end(), failures_.begin(), failures_.end());
  if (missing_.empty()) return all;
  std::string names;
  size_t count = 0;
  for (auto path = missing_.begin(); path != missing_.end() && count < kListed; ++path, ++count) {
    names += (count == 0 ? "" : ", ") + *path;
  }
  if (missing_.size() > count) names += fmt::format(" and {} more", missing_.size() - count);
  all.push_back({"object_missing",
                 fmt::format("not found, so not stored: {}; `kmem-archive add` takes binaries "
                             "from --symfs or --buildid-dir",
                             names)});
  return all;
}

}  // namespace kmem
