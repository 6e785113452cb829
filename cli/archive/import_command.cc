#include <fmt/core.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "kmem/analysis/census/saved_files.h"
#include "kmem/cli/archive/saved_file_import.h"
#include "kmem/cli/common/command.h"
#include "kmem/cli/common/source_options.h"
#include "kmem/cli/common/store_sources.h"
#include "kmem/format/text.h"
#include "kmem/format/version.h"
#include "kmem/io/output_file.h"
#include "kmem/reader/capture.h"
#include "kmem/writer/capture_writer.h"
#include "kmem/writer/import/import.h"

namespace kmem {
namespace {

class ImportCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Text("-o,--output", "FILE", "The capture to write, or - (default capture.kmem)",
                 output_);
    DeclareObjectsOption(options, objects_);
    sources_.Declare(options);
  }

  int Run(const std::vector<std::string>& operands) override {
    if (operands.empty()) {
      throw UsageError("import takes an INPUT: a trace, or the files of `account` and `oom`");
    }
    const std::optional<Input> first = Open(operands.front());
    const bool is_trace = operands.size() == 1 && first && IsImportable(first->file);

    OutputFile output(output_, OutputFile::Appear::kOnCommit);
    if (output.is_terminal()) throw UsageError("a capture is not for a terminal; give -o FILE");
    CaptureWriter writer(output.fd(), output.name());
    const Imported imported =
        is_trace ? ImportTrace(*first, writer) : ImportFiles(operands, first, writer);
    output.Commit();

    bool damaged = false;
    for (const Notice& notice : imported.notices) {
      damaged = damaged || notice.kind == kInputDamaged;
      if (notice.kind != "assumed_migrate_types") PrintDiagnostic(notice.message);
    }
    PrintDiagnostic(fmt::format("{}: {}, {}", output.name(), imported.summary,
                                FormatSize(writer.bytes_written())));
    return damaged ? kExitDamaged : kExitDone;
  }

 private:
  struct Imported {
    std::vector<Notice> notices;
    std::string summary;
  };

  // Nothing for a folder or a zip.
  static std::optional<Input> Open(const std::string& path) {
    // perf record makes a folder with --threads or --kcore, and OpenInput says what to do then.
    if (IsFolderOrZip(path) && access((path + "/data").c_str(), F_OK) != 0) return std::nullopt;
    Input input = OpenInput(path);
    if (LooksLikeCapture(input.file) && !IsForeignTar(input.file) && !IsImportable(input.file)) {
      throw Error(input.file.name() +
                  ": already a capture; `kmem-archive add` puts symbols into one");
    }
    return input;
  }

  Imported ImportTrace(const Input& input, CaptureWriter& writer) const {
    SourceStoringSink sink(writer, sources_.symbols, objects_);
    Facts facts = Import(input, {sources_.formats}, sink);
    if (sources_.ApplyPageSize(facts)) sink.SetFacts(facts);
    if (const auto layout = sources_.LoadPageLayout(facts.target)) sink.SetPageLayout(*layout);
    // A console's log may have both an OOM kill and the trace that the panic then dumped.
    if (StartsAsKernelLog(input.file) && HoldsLogIncidents(input.file)) {
      writer.AddImportedFile(input.file);
    }
    sink.Finish();
    Imported imported{facts.recording.notices,
                      fmt::format("{} events, {} lost", writer.totals().total(),
                                  FormatLossCount(writer.lost_events(), writer.lost_is_exact()))};
    for (const Notice& notice : sink.notices()) imported.notices.push_back(notice);
    return imported;
  }

  Imported ImportFiles(const std::vector<std::string>& paths, const std::optional<Input>& first,
                       CaptureWriter& writer) const {
    SavedFileImport files(writer);
    const auto add = [&](const std::string& path, const std::optional<Input>& input) {
      if (paths.size() > 1 && input && IsImportable(input->file) &&
          !HoldsLogIncidents(input->file)) {
        throw UsageError(path + ": is a trace, which makes a capture of its own; import it alone");
      }
      files.Add(path, input);
    };
    add(paths.front(), first);
    for (size_t i = 1; i < paths.size(); ++i) add(paths[i], Open(paths[i]));
    Facts facts{.recording = {.tool = fmt::format("kmem-archive {}", Version()),
                              .source = "files",
                              .notices = files.TakeNotices()}};
    sources_.ApplyPageSize(facts);
    writer.SetFacts(facts);
    writer.Finish();
    return {facts.recording.notices,
            fmt::format("{} file{}", files.files(), files.files() == 1 ? "" : "s")};
  }

  std::string output_ = "capture.kmem";
  ObjectPolicy objects_ = ObjectPolicy::kDefault;
  SourceOptions sources_;
};

const bool kImportRegistered = Register<ImportCommand>(
    {"import", 20, "INPUT...",
     "Make a capture of a perf.data, a trace.dat, ftrace text, /proc files or logs",
     "kmem-archive import perf.data -o board.kmem --kallsyms kallsyms.txt\n"
     "kmem-archive import old.data -o old.kmem --page-layout-from trace.txt\n"
     "kmem-archive import killed.data -o saved.kmem --formats events\n"
     "kmem-archive import meminfo.txt slabinfo.txt dmesg.txt -o case.kmem"});

}  // namespace
}  // namespace kmem
