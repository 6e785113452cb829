#include "kmem/cli/common/open_capture.h"

#include <utility>

#include "kmem/io/file.h"
#include "kmem/writer/capture_writer.h"
#include "kmem/writer/import/import.h"

namespace kmem {
namespace {

Input ImportToTemporaryCapture(const Input& input, const SourceOptions& sources) {
  UniqueFd fd = MakeTemporaryFile();
  CaptureWriter writer(fd.get(), "the temporary capture of " + input.file.name(),
                       CaptureWriter::Effort::kScratch);
  Import(input, {sources.formats}, writer);
  writer.Finish();
  return {InputFile(std::move(fd), input.file.name())};
}

}  // namespace

Capture OpenCapture(const std::vector<std::string>& paths, const SourceOptions& sources) {
  std::vector<Input> segments;
  for (const std::string& path : paths) {
    Input input = OpenInput(path);
    if (!IsImportable(input.file) && (paths.size() > 1 || LooksLikeCapture(input.file))) {
      segments.push_back(std::move(input));
    } else if (paths.size() > 1) {
      throw UsageError(
          path + ": only the segments of one capture can be read together; give this file alone");
    } else {
      segments.push_back(ImportToTemporaryCapture(input, sources));
    }
  }

  Capture capture(std::move(segments));
  Facts facts = capture.facts();
  if (auto layout = sources.LoadPageLayout(facts.target)) {
    capture.OverridePageLayout(std::move(*layout));
  }
  if (sources.ApplyPageSize(facts)) capture.OverrideFacts(std::move(facts));
  return capture;
}

}  // namespace kmem
