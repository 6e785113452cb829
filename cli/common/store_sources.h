#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kmem/cli/common/options.h"
#include "kmem/format/history.h"
#include "kmem/format/sink.h"
#include "kmem/format/symbol_sources.h"
#include "kmem/writer/objects/object_policy.h"

namespace kmem {

// --objects none|symbols|full, for record, import and add.
void DeclareObjectsOption(Options& options, ObjectPolicy& policy);

// Adds to what passes through it the symbols, modules and binaries that the user named, and those
// of this machine that are provably the target's. Give it to the importer in place of the writer.
//
// Kernel symbols are chosen just before the first events, so the facts should have the kernel's
// build-id and text anchor by then. A kallsyms of another boot is slid to the anchor, and one
// that cannot be the target's is refused.
class SourceStoringSink : public ForwardingSink {
 public:
  // Throws Error for a named file that cannot be read. The last two are for a capture that is
  // being extended, as in ArchiveOptions.
  SourceStoringSink(Sink& next, const SymbolSources& sources, ObjectPolicy policy,
                    std::vector<ObjectInfo> stored = {}, const History* history = nullptr);
  ~SourceStoringSink() override;

  void SetFacts(const Facts& facts) override;
  void AddSymbols(const SymbolListing& listing) override;
  void AddHistory(std::span<const HistoryRecord> records) override;
  void AddEvents(const Batch& batch) override;
  void Finish() override;

  // Hidden addresses, and files that were refused or not found. Print them after Finish. Those
  // that bear on a report's names are in the capture too.
  std::vector<Notice> notices() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
