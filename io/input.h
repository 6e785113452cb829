#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kmem/format/error.h"
#include "kmem/io/input_file.h"

namespace kmem {

struct Input {
  InputFile file;
  // Set when a compressed input was cut or damaged: `file` is then the part that unpacked.
  std::optional<Notice> damage;
};

// Opens a file as users hand it over: plain, or compressed with gzip, xz or zstd; by path, as a
// pipe, or as "-" for standard input. What cannot be read in place goes to a temporary file.
// UTF-16 text becomes UTF-8.
Input OpenInput(const std::string& path);

// Only unpacks a file that is already open.
Input Unpack(InputFile file);

// The whole of a text file, opened as above, without any shell prompts. Damage is an Error.
std::string ReadTextInput(const std::string& path);

}  // namespace kmem
