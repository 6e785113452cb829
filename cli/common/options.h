#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace kmem {

struct Option {
  std::string names;  // "-o,--output"
  std::string value;  // "FILE"; empty for a flag.
  std::string help;
  std::string group;  // Its heading in --help.
  // Called for each use, in command-line order. It throws UsageError for a bad value.
  std::function<void(const std::string& value)> apply;
};

// The options of one command. Parsing, --help, the man pages and completion all read this list.
// The variables must outlive the parse.
class Options {
 public:
  // The heading of the options that are declared next.
  void Group(std::string heading) { group_ = std::move(heading); }

  void Each(std::string names, std::string value, std::string help,
            std::function<void(const std::string&)> apply);
  void Flag(std::string names, std::string help, bool& into);
  void Text(std::string names, std::string value, std::string help, std::string& into);
  // May be repeated, and takes values separated by commas.
  void List(std::string names, std::string value, std::string help, std::vector<std::string>& into);
  // Takes any letter case, and stores the spelling in `choices`.
  void Choice(std::string names, std::vector<std::string> choices, std::string help,
              std::string& into);
  void Number(std::string names, std::string value, std::string help,
              std::optional<uint64_t>& into);
  void Size(std::string names, std::string help, std::optional<uint64_t>& bytes);
  // A duration, as ParseDuration takes it.
  void Seconds(std::string names, std::string help, std::optional<uint64_t>& nanoseconds);
  // Numbers and ranges from 0 to `largest`, such as 0,2-3. May be repeated. The list is sorted.
  void NumberList(std::string names, std::string value, std::string help, uint32_t largest,
                  std::vector<uint32_t>& into);
  void CpuList(std::string names, std::string help, std::vector<uint32_t>& into);

  const std::vector<Option>& all() const { return all_; }

 private:
  std::vector<Option> all_;
  std::string group_ = "Options";
};

// Applies the options among `arguments` and returns the operands, with all that follows "--".
// With `operands_end_options`, so does all that follows the first operand. Throws UsageError.
std::vector<std::string> ParseOptions(const Options& options,
                                      const std::vector<std::string>& arguments,
                                      bool operands_end_options);

}  // namespace kmem
