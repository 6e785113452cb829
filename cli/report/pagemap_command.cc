#include "kmem/analysis/views/pagemap.h"
#include "kmem/cli/report/memory_options.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class PagemapCommand : public View {
  void DeclareOwn(Options& options) override {
    options.Each("--pageblock-order", "N", "Use blocks of 2^N pages, whatever the capture says",
                 [this](const std::string& value) {
                   options_.pageblock_order =
                       static_cast<uint32_t>(ParseNumberWithin(value, 0, kLargestPageblockOrder));
                 });
    options.Each("--sparse", "PERCENT",
                 "A block is pinned if what cannot move fills at most this much (default 25)",
                 [this](std::string value) {
                   if (value.ends_with('%')) value.pop_back();
                   options_.sparse_percent =
                       static_cast<uint32_t>(ParseNumberWithin(value, 1, 100));
                 });
    DeclareTextRows(options, options_.text_rows);
  }

  int Show(Replay& replay) override { return Print(MakePagemapReport(replay, options_), replay); }

  PagemapOptions options_;
};

const bool kPagemapRegistered = Register<PagemapCommand>(
    {"pagemap", 90, "[FILE...]",
     "Physical memory by pageblock: who pins it, fallbacks and failed allocations",
     "kmem-report pagemap capture.kmem\n"
     "kmem-report pagemap --sparse 5 --json"});

}  // namespace
}  // namespace kmem
