#include <fmt/core.h>
#include <sys/stat.h>

#include <cstdio>

#include "kmem/cli/common/command.h"
#include "kmem/cli/common/filter_options.h"
#include "kmem/cli/redact/redaction.h"
#include "kmem/format/text.h"
#include "kmem/io/output_file.h"
#include "kmem/writer/capture_writer.h"

namespace kmem {
namespace {

// "-" is the standard stream `fd`.
std::optional<std::pair<dev_t, ino_t>> IdentityOfFile(const std::string& path, int fd) {
  struct stat status {};
  const int failed = path == "-" ? fstat(fd, &status) : stat(path.c_str(), &status);
  if (failed != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return std::pair(status.st_dev, status.st_ino);
}

class RedactCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Text("-o,--output", "FILE", "The new capture, or -", output_);
    Options filters;
    DeclareFilterOptions(filters, filter_);
    for (const Option& option : filters.all()) {
      if (option.names != "--time") continue;
      options.Each(option.names, option.value,
                   "Only these seconds on the capture's clock, and what was outstanding before",
                   option.apply);
    }
    options.Each("--keep", "WHAT,...", "Leave in: hostname, tasks, cgroups, paths or binaries",
                 [this](const std::string& text) {
                   for (const std::string_view word : Split(text, ',')) FlagOf(word) = true;
                 });
  }

  int Run(const std::vector<std::string>& operands) override {
    if (operands.empty()) throw UsageError("redact needs a capture; give FILE -o FILE");
    if (output_.empty()) throw UsageError("redact never changes its input; give -o FILE");
    Capture capture = Open(operands);
    OutputFile output(output_, OutputFile::Appear::kOnCommit);
    if (output.is_terminal()) throw UsageError("a capture is not for a terminal; give -o FILE");
    CaptureWriter writer(output.fd(), output.name(), CaptureWriter::Effort::kArchive,
                         capture.facts().recording.sampling.has_value());
    const RedactionResult result = Redact(capture, filter_.time, keep_, writer);
    writer.Finish();
    output.Commit();

    PrintDiagnostic(fmt::format("{}: wrote {}", output.name(), FormatSize(writer.bytes_written())));
    std::fputs(result.tally.Text().c_str(), stderr);
    if (result.unnamed_addresses != 0) {
      PrintDiagnostic(fmt::format(
          "{}: {} code addresses have no name, and nothing can name the made-up ones; if they "
          "matter, first give it their symbols with `kmem-archive add --kallsyms`",
          capture.name(), result.unnamed_addresses));
    }
    if (capture.complete()) return kExitDone;
    PrintDiagnostic(capture.name() +
                    ": is cut short or damaged, and the new capture says so too; "
                    "`kmem-report verify` says where");
    return kExitDamaged;
  }

 private:
  bool& FlagOf(std::string_view word) {
    if (word == "hostname") return keep_.hostname;
    if (word == "tasks") return keep_.tasks;
    if (word == "cgroups") return keep_.cgroups;
    if (word == "paths") return keep_.paths;
    if (word == "binaries") return keep_.binaries;
    throw UsageError(
        fmt::format("\"{}\" is not one of hostname, tasks, cgroups, paths and binaries", word));
  }

  // An earlier output becomes FILE.old, in place of whatever has that name.
  void RefuseToReplace(const std::string& input) const {
    const auto identity = IdentityOfFile(input, STDIN_FILENO);
    const auto output = IdentityOfFile(output_, STDOUT_FILENO);
    if (!identity || !output) return;
    if (identity == output ||
        (output_ != "-" && identity == IdentityOfFile(output_ + ".old", -1))) {
      throw UsageError(
          fmt::format("{}: would be replaced by -o {}; choose another name", input, output_));
    }
  }

  Capture Open(const std::vector<std::string>& paths) const {
    std::vector<Input> segments;
    FileShelf shelf;
    for (const std::string& path : paths) {
      RefuseToReplace(path);
      shelf.Add(segments.emplace_back(OpenInput(path)).file);
    }
    if (paths.size() == 1 && !LooksLikeCapture(segments.front().file)) {
      throw Error(paths.front() + ": is not a capture; make one of it with `kmem-archive import`");
    }
    Capture capture(std::move(segments));
    if (capture.facts().recording.source == "files") {
      throw Error(capture.name() +
                  ": holds only imported text, which may say anything and cannot be made safe; "
                  "redact a capture from `kmem-archive snapshot` instead");
    }
    return capture;
  }

  std::string output_;
  Filter filter_;
  Keep keep_;
};

const bool kRedactRegistered = Register<RedactCommand>(
    {"redact", 35, "FILE...", "Make a capture that can be posted in public",
     "kmem-archive redact capture.kmem -o public.kmem\n"
     "kmem-archive redact week.*.kmem --time 86400,86460 --keep tasks -o public.kmem"});

}  // namespace
}  // namespace kmem
