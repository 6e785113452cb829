// Other tools' files. The three kinds share one entry and differ in their seeds.
#include "fuzz/target.h"
#include "kmem/io/file.h"
#include "kmem/reader/capture.h"
#include "kmem/writer/capture_writer.h"
#include "kmem/writer/decode/page_pairs.h"
#include "kmem/writer/import/import.h"

namespace kmem {
namespace {

void FuzzImport(std::string_view input) {
  UniqueFd output = MakeTemporaryFile();
  {
    CaptureWriter writer(output.get(), "imported", CaptureWriter::Effort::kScratch);
    Import({InputFile::FromBytes(input, "fuzz")}, {}, writer);
    writer.Finish();
  }
  // However odd the input was, what we wrote must be a sound capture.
  try {
    std::vector<Input> segments;
    segments.push_back({InputFile(std::move(output), "imported")});
    Capture capture(std::move(segments));
    capture.set_threads(1);
    capture.Verify();
    for (const Damage& damage : capture.damage()) Require(false, damage.problem.c_str());
  } catch (const Error& error) {
    Require(false, error.what());
  }
}

void FuzzPagePairs(std::string_view input) {
  const TextPagePairs found = FindPagePairs(input);
  for (const PageArray array : {PageArray::kUnknown, PageArray::kSingle, PageArray::kSectioned}) {
    if (const auto layout = SolvePageLayout(found.pairs, found.word_bits, array, "fuzz")) {
      Require(ConfirmsPageLayout(found.pairs, *layout), "a layout fits its own pairs");
    }
  }
}

const bool kImportTargetsAdded =
    AddFuzzTarget("perf_data", FuzzImport) && AddFuzzTarget("trace_dat", FuzzImport) &&
    AddFuzzTarget("ftrace_text", FuzzImport) && AddFuzzTarget("page_pairs", FuzzPagePairs);

}  // namespace
}  // namespace kmem
