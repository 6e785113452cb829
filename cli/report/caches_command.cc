#include "kmem/analysis/views/caches.h"
#include "kmem/cli/report/memory_options.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class CachesCommand : public View {
  void DeclareOwn(Options& options) override {
    options.Seconds("--short-lived", "Count as churn what is freed sooner (default 0.0001)",
                    short_lived_ns_);
    options.Size("--within",
                 "List requests at most this far above a size class (default an eighth of it)",
                 options_.within_bytes);
    DeclareTextRows(options, options_.text_rows);
  }

  int Show(Replay& replay) override {
    options_.short_lived_ns = short_lived_ns_.value_or(options_.short_lived_ns);
    return Print(MakeCachesReport(replay, options_), replay);
  }

  CachesOptions options_;
  std::optional<uint64_t> short_lived_ns_;
};

const bool kCachesRegistered = Register<CachesCommand>(
    {"caches", 60, "[FILE...]", "Slab use by cache and size class: waste, lifetimes and churn",
     "kmem-report caches capture.kmem\n"
     "kmem-report caches --cache dentry\n"
     "kmem-report caches --within 64 --module my_driver"});

}  // namespace
}  // namespace kmem
