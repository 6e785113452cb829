#pragma once

#include "kmem/analysis/names/names.h"

namespace kmem {

// Asks the servers of $DEBUGINFOD_URLS. libdebuginfod is loaded only here, so that no other report
// needs it or can reach a network. Throws Error if the library or the variable is missing.
Names::Downloader MakeDebuginfodDownloader();

}  // namespace kmem
