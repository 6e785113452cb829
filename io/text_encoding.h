#pragma once

#include "kmem/io/input_file.h"

namespace kmem {

// A UTF-8 copy of a file that starts with UTF-16's byte-order mark, as Windows shells save
// redirected text. Any other file is given back as it is.
InputFile AsUtf8(InputFile file);

}  // namespace kmem
