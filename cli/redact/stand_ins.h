#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

#include "kmem/cli/redact/keep.h"
#include "kmem/cli/redact/tally.h"

namespace kmem {

// Neutral names in place of the target's. They are numbered as they come, and not hashed, since a
// hash of a name can be found by guessing. One name always gets the same stand-in.
class StandIns {
 public:
  // `tally` must outlive it.
  StandIns(const Keep& keep, Tally& tally) : keep_(keep), tally_(tally) {}

  std::string TaskOf(std::string_view comm);  // "task1"
  // "/cgroup1/cgroup2". What lay below another still does, so --cgroup keeps its meaning.
  std::string CgroupOf(std::string_view path);
  std::string FileOf(std::string_view path);  // "/file1"
  // For a line of names that the kernel made up. Old kernels put a cgroup into a cache's name, as
  // in "dentry(12:a.service)", or an address, as in "nf_conntrack_ffffffff81cd2e80".
  std::string KernelText(std::string_view line);
  // `kind` and a number.
  std::string Numbered(std::string_view kind, std::string_view name);

 private:
  std::string WithoutAddresses(std::string_view word);

  Keep keep_;
  Tally& tally_;
  // By kind, ":" and name. Under the kind alone is how many it has.
  std::map<std::string, size_t> numbers_;
};

}  // namespace kmem
