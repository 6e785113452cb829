#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/format/history_record.h"

namespace kmem {

struct ProcModules {
  std::vector<ModuleLoad> modules;  // By address, with no overlap. Those at 0 are left out.
  std::set<std::string> loading;    // Those whose init function has not returned yet.
  bool hidden = false;              // There were lines, and kptr_restrict made every address 0.
};

// Takes the text of /proc/modules. Throws Error, with the line's number, for a line of another
// form.
ProcModules ParseProcModules(std::string_view text);

}  // namespace kmem
