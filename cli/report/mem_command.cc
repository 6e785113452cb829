#include <fmt/core.h>

#include "kmem/analysis/samples/mem_keys.h"
#include "kmem/analysis/views/mem.h"
#include "kmem/cli/report/graph_options.h"
#include "kmem/cli/report/view.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

class MemCommand : public View {
 protected:
  void DeclareOwn(Options& options) override {
    std::string keys;
    for (const MemKey& key : MemKeys()) keys += fmt::format(" {}", key.name);
    options.Each("-s,--sort", "KEY,...", "Group samples by these:" + keys,
                 [this](const std::string& list) { AddKeys(list); });
    options.Each("-t,--type", "load|store", "Only loads, or only stores",
                 [this](const std::string& list) { AddTypes(list); });
    options.Flag("-g,--call-graph", "Show each row's call chains", options_.call_chains);
    threshold_.Declare(options);
    options.Number("-l,--line", "N", "List only the first N rows", options_.limit);
    detail_.Declare(options);
  }

  int Show(Replay& replay) override {
    options_.detail = detail_.detail();
    options_.threshold_percent = threshold_.Percent(format());
    options_.samples = filter();
    if (limit()) options_.limit = std::min(*limit(), options_.limit.value_or(UINT64_MAX));
    return Print(MakeMemReport(replay, options_), replay);
  }

  Filter ReplayFilter() const override { return MemObjectFilter(filter()); }

 private:
  void AddKeys(std::string_view list) {
    for (const std::string_view name : Split(list, ',')) {
      options_.sort.emplace_back(FindMemKey(ToLower(Trim(name))).name);
    }
  }

  void AddTypes(std::string_view list) {
    for (const std::string_view typed : Split(list, ',')) {
      const std::string type = ToLower(Trim(typed));
      if (type != "load" && type != "store") {
        throw UsageError(fmt::format("--type takes load or store, not '{}'", typed));
      }
      (type == "load" ? options_.loads : options_.stores) = true;
    }
  }

  MemOptions options_;
  FrameDetailOptions detail_;
  ThresholdOption threshold_;
};

const bool kMemRegistered = Register<MemCommand>(
    {"mem", 130, "[FILE...]", "Which data was touched: page faults, and sampled loads and stores",
     "kmem-report mem --sort symbol_daddr,dso_daddr\n"
     "kmem-report mem perf.data --type load --sort mem,sym -g\n"
     "kmem-report mem perf.data --sort alloc_site,offset_daddr"});

}  // namespace
}  // namespace kmem
