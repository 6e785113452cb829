#pragma once

namespace kmem {

// What the user lets through, of that which redaction would take out.
struct Keep {
  bool hostname = false;
  bool tasks = false;
  bool cgroups = false;
  bool paths = false;
  bool binaries = false;
};

}  // namespace kmem
