#pragma once

#include <string>

namespace kmem {

// How far the writer of a file got. The snapshots of a series count as its events.
enum class SavedState {
  kEmpty,        // No bytes.
  kDescription,  // A capture that is cut short before its first event.
  kCut,          // One that is cut short later.
  kNoEvents,     // A finished capture without events.
  kWhole,        // One with events, or any file that is no capture or cannot be read.
};

// Goes by the names and sizes of a capture's members alone.
SavedState InspectSavedFile(const std::string& path);

}  // namespace kmem
