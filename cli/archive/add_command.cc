#include <fmt/core.h>

#include "kmem/cli/common/command.h"
#include "kmem/cli/common/source_options.h"
#include "kmem/cli/common/store_sources.h"
#include "kmem/format/text.h"
#include "kmem/io/output_file.h"
#include "kmem/reader/capture.h"
#include "kmem/writer/capture_writer.h"

namespace kmem {
namespace {

// Follows a replay of the capture, and lets through only what the capture does not have yet.
class AdditionSink : public ForwardingSink {
 public:
  AdditionSink(Sink& next, Capture& capture) : ForwardingSink(next), capture_(capture) {}

  const std::vector<std::string>& added() const { return added_; }
  bool facts_changed() const { return facts_ && *facts_ != capture_.facts(); }

  void SetFacts(const Facts& facts) override { facts_ = facts; }
  void AddSchemas(std::span<const Schema> /*schemas*/) override {}
  void AddEvents(const Batch& /*batch*/) override {}

  void SetPageLayout(const PageLayout& layout) override {
    added_.emplace_back("the page layout");
    next().SetPageLayout(layout);
  }

  void AddSymbols(const SymbolListing& listing) override {
    for (const SymbolListing& old : capture_.Symbols()) {
      if (&old == &listing) return;
      if (old.symbols.size() == listing.symbols.size() &&
          old.symbols.ToText() == listing.symbols.ToText()) {
        return;
      }
    }
    added_.push_back(fmt::format("{} kernel symbols", listing.symbols.size()));
    next().AddSymbols(listing);
  }

  // History cannot be added to the past, so --modules goes in as the file that it was.
  void AddHistory(std::span<const HistoryRecord> records) override {
    std::string text;
    for (const HistoryRecord& record : records) {
      const auto& module = std::get<ModuleLoad>(record.what);
      text += fmt::format("{} {} 0 - Live {}\n", module.name, module.size, Hex(module.address));
    }
    added_.push_back(fmt::format("the addresses of {} modules", records.size()));
    next().AddSnapshot({Snapshot::Phase::kEnd, 0, {{"modules", text}}});
  }

  uint64_t BeginObject(const ObjectInfo& info) override {
    if (info.content != ObjectContent::kNone) ++objects_;
    return next().BeginObject(info);
  }

  void Finish() override {
    if (objects_ != 0) {
      added_.push_back(fmt::format("{} {}", objects_, objects_ == 1 ? "binary" : "binaries"));
    }
    if (facts_changed()) next().SetFacts(*facts_);
    next().Finish();
  }

 private:
  Capture& capture_;
  std::optional<Facts> facts_;
  std::vector<std::string> added_;
  size_t objects_ = 0;
};

class AddToCaptureCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Text("-o,--output", "FILE", "Write a new capture, or -, and leave FILE as it is",
                 output_);
    DeclareObjectsOption(options, objects_);
    sources_.Declare(options);
  }

  int Run(const std::vector<std::string>& operands) override {
    if (operands.size() > 1) throw UsageError("add takes one FILE; give segments one at a time");
    const std::string path = operands.empty() ? "capture.kmem" : operands.front();
    Capture capture = Capture::Open(path);
    OutputFile output(output_.empty() ? path : output_, OutputFile::Appear::kOnCommit);
    if (output.is_terminal()) throw UsageError("a capture is not for a terminal; give -o FILE");
    CaptureWriter writer(output.fd(), output.name(), CaptureWriter::Effort::kArchive,
                         capture.facts().recording.sampling.has_value());
    AdditionSink addition(writer, capture);
    SourceStoringSink sink(addition, sources_.symbols, objects_, capture.objects(),
                           &capture.history());
    capture.ForEachMember(
        [&](std::string_view name, std::string_view stored) { writer.CopyMember(name, stored); });
    ReplayInto(sink, capture);

    const std::vector<Notice> notices = sink.notices();
    for (const Notice& notice : notices) {
      if (RefusesNamedFile(notice)) throw Error(notice.message);
    }
    if (!addition.added().empty() || addition.facts_changed() || !output_.empty()) output.Commit();
    for (const Notice& notice : notices) PrintDiagnostic(notice.message);
    std::string added;
    for (const std::string& part : addition.added()) added += (added.empty() ? "" : ", ") + part;
    PrintDiagnostic(output.name() + ": added " +
                    (added.empty() ? "no symbols or binaries" : added));
    if (capture.complete()) return kExitDone;
    PrintDiagnostic(capture.name() + ": is cut short or damaged; `kmem-report verify` says where");
    return kExitDamaged;
  }

 private:
  void ReplayInto(Sink& sink, Capture& capture) const {
    Facts facts = capture.facts();
    sources_.ApplyPageSize(facts);
    sink.SetFacts(facts);
    if (const auto layout = sources_.LoadPageLayout(facts.target)) sink.SetPageLayout(*layout);
    sink.AddSchemas(capture.schemas().all());
    for (const SymbolListing& listing : capture.Symbols()) sink.AddSymbols(listing);
    capture.ForEachBatch([&](const Batch& batch, const Batch* /*next*/) { sink.AddEvents(batch); });
    sink.Finish();
  }

  // To put that one file in was the whole point of the command.
  bool RefusesNamedFile(const Notice& notice) const {
    const std::string& vmlinux = sources_.symbols.vmlinux;
    return notice.kind == "symbols_refused" ||
           (notice.kind == "object_refused" && notice.message.starts_with(vmlinux + ":"));
  }

  std::string output_;
  ObjectPolicy objects_ = ObjectPolicy::kDefault;
  SourceOptions sources_;
};

const bool kAddRegistered = Register<AddToCaptureCommand>(
    {"add", 30, "[FILE]", "Put symbols, binaries or a page layout into an existing capture",
     "kmem-archive add board.kmem --kallsyms kallsyms.txt --modules modules.txt\n"
     "kmem-archive add board.kmem -k vmlinux --symfs rootfs --objects full"});

}  // namespace
}  // namespace kmem
