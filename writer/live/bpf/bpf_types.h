#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

struct btf;
struct btf_type;

namespace kmem {

// What the programs need to know of the running kernel's types. It holds all of its BTF, which is
// megabytes, so do not keep it.
class BpfTypes {
 public:
  enum class Parameter { kCache, kPage, kText, kGfp, kOther };

  BpfTypes();  // Throws Error, with the remedy.

  // Empty if the kernel has no such tracepoint, or function.
  std::optional<std::vector<Parameter>> TracepointParameters(const std::string& name) const;
  std::optional<uint32_t> ParameterCount(const std::string& function) const;

  std::optional<uint32_t> FindOffset(const char* structure, const char* member) const;
  uint32_t Offset(const char* structure, const char* member) const;  // Throws Error.
  std::optional<uint32_t> Enumerator(const char* enumeration, const char* name) const;

 private:
  Parameter Classify(uint32_t type) const;

  std::unique_ptr<btf, void (*)(btf*)> btf_;
  mutable std::map<std::string, const btf_type*> structures_;  // A search reads every type.
};

}  // namespace kmem
