#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kmem/format/error.h"
#include "kmem/io/input.h"

// Knows the inputs of an account. `kmem-archive import` uses this too, so it needs no view.
namespace kmem {

// Whether the file has a copy of meminfo, slabinfo or another kind of text_kinds.h anywhere in it.
bool HoldsKernelFiles(const InputFile& file);

// Whether it starts with such a copy, and with no trace. Ask this before IsImportable, which may
// read the whole file, and takes some rows of slabinfo for lines of ftrace text.
bool StartsWithKernelFiles(const InputFile& file);

// The text of Android's dumpstate.
bool IsBugReport(const InputFile& file);

// A folder or a zip, neither of which OpenInput takes.
bool IsFolderOrZip(const std::string& path);
// A tar that is no capture, such as a sosreport.
bool IsForeignTar(const InputFile& file);

// These visit each file of such a bundle that HoldsKernelFiles, under the name "BUNDLE/PATH". They
// follow no links. What cannot be read adds a notice.
using SavedFileVisitor = std::function<void(const InputFile& file)>;
void ForEachKernelFileIn(const std::string& folder_or_zip, const SavedFileVisitor& visit,
                         std::vector<Notice>& notices);
void ForEachKernelFileIn(const InputFile& archive, const SavedFileVisitor& visit,
                         std::vector<Notice>& notices);

}  // namespace kmem
