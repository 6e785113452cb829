#pragma once

namespace kmem {

// How much of each binary a capture keeps: the values of --objects.
enum class ObjectPolicy {
  kNone,     // Names and ids.
  kSymbols,  // Symbol tables.
  kDefault,  // Whole programs, libraries and modules.
  kFull,     // Their separate debug files and vmlinux too.
};

}  // namespace kmem
