#include <fmt/core.h>

#include <string>
#include <vector>

#include "kmem/cli/common/command.h"
#include "kmem/cli/common/source_options.h"
#include "kmem/cli/common/store_sources.h"
#include "kmem/format/text.h"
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
    if (operands.size() != 1) {
      throw UsageError("import takes one INPUT: a perf.data, a trace.dat or ftrace text");
    }
    const Input input = OpenInput(operands.front());
    if (!IsImportable(input.file) && LooksLikeCapture(input.file)) {
      throw Error(input.file.name() +
                  ": already a capture; `kmem-archive add` puts symbols into one");
    }

    OutputFile output(output_, OutputFile::Appear::kOnCommit);
    if (output.is_terminal()) throw UsageError("a capture is not for a terminal; give -o FILE");
    CaptureWriter writer(output.fd(), output.name());
    SourceStoringSink sink(writer, sources_.symbols, objects_);
    Facts facts = Import(input, {sources_.formats}, sink);
    if (sources_.ApplyPageSize(facts)) sink.SetFacts(facts);
    if (const auto layout = sources_.LoadPageLayout(facts.target)) sink.SetPageLayout(*layout);
    sink.Finish();
    output.Commit();

    bool damaged = false;
    for (const Notice& notice : facts.recording.notices) {
      damaged = damaged || notice.kind == kInputDamaged;
      if (notice.kind != "assumed_migrate_types") PrintDiagnostic(notice.message);
    }
    for (const Notice& notice : sink.notices()) PrintDiagnostic(notice.message);
    PrintDiagnostic(fmt::format("{}: {} events, {} lost, {}", output.name(),
                                writer.totals().total(),
                                FormatLossCount(writer.lost_events(), writer.lost_is_exact()),
                                FormatSize(writer.bytes_written())));
    return damaged ? kExitDamaged : kExitDone;
  }

 private:
  std::string output_ = "capture.kmem";
  ObjectPolicy objects_ = ObjectPolicy::kDefault;
  SourceOptions sources_;
};

const bool kImportRegistered = Register<ImportCommand>(
    {"import", 20, "INPUT", "Make a capture of a perf.data, a trace.dat or ftrace text",
     "kmem-archive import perf.data -o board.kmem --kallsyms kallsyms.txt\n"
     "kmem-archive import old.data -o old.kmem --page-layout-from trace.txt\n"
     "kmem-archive import killed.data -o saved.kmem --formats events"});

}  // namespace
}  // namespace kmem
