#pragma once

#include <string>

#include "kmem/reader/capture.h"

namespace kmem {

// Sixteen hex digits that tell a capture from those of other machines and times. They do not depend
// on the file's name or compression, on symbols that were added, or on the machine that asks.
std::string CaptureId(Capture& capture);

// Whether its events were made up to stand for a list of stacks, such as page_owner's.
bool HasMadeUpEvents(const Capture& capture);

}  // namespace kmem
