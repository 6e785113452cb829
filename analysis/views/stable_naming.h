#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/query/dimension.h"

namespace kmem {

// Names that mean the same in another boot and another build. Addresses and pids do not, so all
// that is unnamed in one module shares a name, and so do the tasks of one name. A function is the
// same under any compiler suffix or alias, and whether it is built in or in a module.
class StableNaming : public Naming {
 public:
  // The replays must have been run, and must outlive this object.
  explicit StableNaming(const std::vector<Replay*>& replays);

  KeyPart OfSite(const Subject& subject) override;
  KeyPart OfFunction(const Subject& subject) override;
  KeyPart OfOwner(const Subject& subject) override;
  KeyPart OfTask(const Subject& subject) override;
  KeyPart OfStack(const Subject& subject) override;
  std::vector<const Site*> Frames(int64_t number) const override;

 private:
  void LearnAliases(Replay& replay);
  void LearnAliasesAt(const KernelSymbols& symbols, uint64_t address, std::string_view symbol);
  void Join(const std::string& a, const std::string& b);
  // The first, in byte order, of the function's names that a call site has.
  std::string Canonical(std::string_view symbol) const;
  KeyPart FunctionOf(const Site& site) const;

  std::set<std::string> shown_;
  std::map<std::string, std::shared_ptr<std::set<std::string>>> families_;
  std::map<std::string, std::string> modules_;  // By canonical name: the last that held it.

  std::map<KeyPart, uint32_t> function_numbers_;
  std::map<const Site*, uint32_t> numbers_of_sites_;
  std::map<std::vector<uint32_t>, int64_t> stack_numbers_;
  std::vector<std::pair<const Catalog*, StackId>> first_stacks_;  // By number.
};

}  // namespace kmem
