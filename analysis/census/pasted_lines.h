#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "kmem/io/input_file.h"

// Takes off what terminals, mailers and logs put around the kernel's text.
namespace kmem {

struct PastedLine {
  std::string_view text;  // Without quote marks, time stamps, colours and outer blanks.
  std::string_view path;  // What grep put before it, when it read several files.
  uint64_t number = 0;
  bool fills_terminal = false;  // It may have been broken within a word.
  bool indented = false;
  bool unended = false;  // The file stops at its last letter.
};

// Visits the lines in the first `most_bytes` of `file`, the empty ones too. First `take_plain`
// is offered what follows, as it stands, and returns the length of the whole lines that it took.
void ForEachPastedLine(const InputFile& file, uint64_t most_bytes,
                       const std::function<void(const PastedLine& line)>& visit,
                       const std::function<size_t(std::string_view text)>& take_plain);

// The name in `path` if it is that of a file that an account reads, such as "meminfo" for
// "proc/meminfo.txt". Otherwise empty.
std::string_view KernelFileNameIn(std::string_view path);

// What a line that is no data says of those after it.
struct Heading {
  enum Kind {
    kNone,
    kFiller,   // An ellipsis, a rule or a comment.
    kCommand,  // A prompt, or the title of a section.
  };

  Kind kind = kNone;
  std::string_view path = {};  // The kernel's file that it names, if any.
  bool picks_lines = false;    // It shows only a part of that file.
};
Heading ParseHeading(std::string_view line);

// The cgroup or the cache that a file at `path` is of, or empty. A cgroup's folder that is not
// below a "cgroup" one has "?" before it, since its path is unknown.
std::string LabelOfPath(std::string_view path);

}  // namespace kmem
