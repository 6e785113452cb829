#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kmem/symbolizer/elf/binary_finder.h"
#include "kmem/writer/objects/archiving_sink.h"
#include "kmem/writer/objects/held_files.h"
#include "kmem/writer/objects/object_copy.h"

namespace kmem {

// The binaries that a capture should hold: finds each, chooses its forms by the policy, and copies
// them in small steps.
class ObjectQueue {
 public:
  // `held` must outlive the queue.
  ObjectQueue(const ArchiveOptions& options, HeldFiles& held);

  void set_release(std::string release) { finder_.set_release(std::move(release)); }

  // Each does nothing for a binary that it has been given before.
  void WantMapping(const Mapping& code, int32_t pid);
  void WantModule(const ModuleLoad& module);
  void WantKernel(const Target& target, bool has_kernel_symbols);

  // Returns whether more is waiting.
  bool Step(Sink& sink);
  // Forgets what was stored, for a new segment.
  void Reset();

  std::vector<Notice> notices() const;

 private:
  struct Request {
    WantedBinary wanted;
    ObjectPolicy policy = ObjectPolicy::kDefault;
    std::optional<Mapping> mapping;  // Of a process of this machine.
    std::unique_ptr<ElfFile> file;   // If it is open already.
  };

  bool IsNew(const WantedBinary& wanted);
  void Prepare(Request request, Sink& sink);
  FoundBinary Locate(Request& request);
  void QueueForms(Request& request, FoundBinary found);
  void QueueCopy(ObjectInfo info, std::unique_ptr<ElfFile> file);
  void NoteMissing(const Request& request, Sink& sink);
  bool Has(const std::string& id, ObjectContent content) const;
  bool HasAny(const std::string& id) const;

  const ObjectPolicy policy_;
  const bool live_;
  const bool vmlinux_named_;
  HeldFiles& held_;
  BinaryFinder finder_;
  std::set<std::string> requested_;
  std::map<std::pair<std::string, ObjectContent>, uint64_t> stored_;  // The files' sizes.
  std::deque<Request> requests_;
  std::deque<ObjectCopy> copies_;
  std::set<std::string> missing_;
  std::vector<Notice> failures_;
};

}  // namespace kmem
