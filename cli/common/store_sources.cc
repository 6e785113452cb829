#include "kmem/cli/common/store_sources.h"

#include <map>
#include <set>

#include "kmem/format/proc_modules.h"
#include "kmem/io/file.h"
#include "kmem/symbolizer/elf/kallsyms_fit.h"
#include "kmem/symbolizer/elf/object_id.h"
#include "kmem/writer/objects/archiving_sink.h"
#include "kmem/writer/objects/running_kernel.h"

namespace kmem {
namespace {

using ModulesByName = std::map<std::string, ModuleLoad>;

// Those that are loaded here and now just as they were in the recording.
std::set<std::string, std::less<>> UnmovedModules(const ModulesByName& recorded) {
  std::set<std::string, std::less<>> names;
  for (const ModuleLoad& now :
       ParseProcModules(TryReadFile("/proc/modules").value_or("")).modules) {
    const auto then = recorded.find(now.name);
    if (then == recorded.end() || then->second.address - now.address >= now.size) continue;
    const std::string& id = then->second.object_id;
    if (id.empty() || SameObjectId(id, LoadedModuleBuildId(now.name).value_or(""))) {
      names.insert(now.name);
    }
  }
  return names;
}

// This machine's kallsyms, if it runs the recorded kernel at the recorded address.
std::optional<KernelSymbols> LocalKallsyms(const Target& target, const ModulesByName& modules,
                                           std::vector<Notice>& notices) {
  const std::optional<std::string> running = RunningKernelBuildId();
  if (!running || !SameObjectId(target.kernel_build_id.value_or(""), *running)) return std::nullopt;
  const KernelSymbols all = KernelSymbols::Parse(TryReadFile("/proc/kallsyms").value_or(""));
  if (all.hidden()) notices.push_back(HiddenSymbolsNotice("/proc/kallsyms"));
  const std::optional<TextAnchor>& anchor = target.text_anchor;
  if (!anchor || all.AddressOf(anchor->symbol) != anchor->address) return std::nullopt;

  const auto unmoved = UnmovedModules(modules);
  std::string text;
  for (size_t index = 0; index < all.size(); ++index) {
    const KernelSymbol symbol = all[index];
    if (symbol.module.empty() || unmoved.contains(symbol.module)) AppendSymbolLine(text, symbol);
  }
  return KernelSymbols::Parse(std::move(text));
}

}  // namespace

void DeclareObjectsOption(Options& options, ObjectPolicy& policy) {
  options.Each("--objects", "none|symbols|full",
               "What to store of each binary that the events touch: its id, its symbols, or all "
               "of it with debug files and vmlinux (default: all of it, without those)",
               [&policy](const std::string& value) {
                 if (value == "none") {
                   policy = ObjectPolicy::kNone;
                 } else if (value == "symbols") {
                   policy = ObjectPolicy::kSymbols;
                 } else if (value == "full") {
                   policy = ObjectPolicy::kFull;
                 } else {
                   throw UsageError("'" + value + "' is not one of none, symbols and full");
                 }
               });
}

struct SourceStoringSink::State {
  State(Sink& next, const ArchiveOptions& options)
      : archiver(next, options), kallsyms_path(options.sources.kallsyms) {
    if (!kallsyms_path.empty()) kallsyms = ReadKallsyms(kallsyms_path);
    if (!options.sources.modules.empty()) {
      named_modules = ReadModuleList(options.sources.modules, notices);
    }
    if (options.history == nullptr) return;
    for (const History::LoadedModule* loaded : options.history->modules()) {
      modules[loaded->module.name] = loaded->module;
    }
  }

  void SendFacts() {
    Facts amended = facts;
    std::vector<Notice>& recorded = amended.recording.notices;
    if (added_symbols) {
      std::erase_if(recorded, [](const Notice& notice) {
        return notice.kind == "symbols_hidden" || notice.kind == "symbols_refused" ||
               notice.kind == "symbols_partial";
      });
    }
    for (const Notice& notice : notices) AddNotice(recorded, notice);
    archiver.SetFacts(amended);
  }

  // These go first, so that the input's own records, which may have ids and paths, replace them.
  void SendNamedModules() {
    std::vector<HistoryRecord> records;
    for (ModuleLoad& module : std::exchange(named_modules, {})) {
      if (modules.try_emplace(module.name, module).second) records.push_back({0, module});
    }
    if (!records.empty()) archiver.AddHistory(records);
  }

  void ChooseSymbols() {
    if (std::exchange(symbols_chosen, true)) return;
    SendNamedModules();
    std::optional<KernelSymbols> symbols;
    if (kallsyms) {
      symbols = FitKallsyms(std::move(*kallsyms), facts.target, kallsyms_path, notices);
    } else if (!has_kernel_symbols) {
      symbols = LocalKallsyms(facts.target, modules, notices);
    }
    added_symbols = symbols.has_value();
    if (symbols) archiver.AddSymbols({0, std::move(*symbols)});
    if (!notices.empty() || !facts.recording.notices.empty()) SendFacts();
  }

  ArchivingSink archiver;
  std::string kallsyms_path;
  std::optional<KernelSymbols> kallsyms;
  std::vector<ModuleLoad> named_modules;
  ModulesByName modules;
  Facts facts;
  std::vector<Notice> notices;
  bool has_kernel_symbols = false;
  bool symbols_chosen = false;
  bool added_symbols = false;
};

SourceStoringSink::SourceStoringSink(Sink& next, const SymbolSources& sources, ObjectPolicy policy,
                                     std::vector<ObjectInfo> stored, const History* history)
    : ForwardingSink(next),
      state_(std::make_unique<State>(next, ArchiveOptions{ArchiveOptions::Mode::kOffline, policy,
                                                          sources, std::move(stored), history})) {
  set_next(state_->archiver);
}

SourceStoringSink::~SourceStoringSink() = default;

void SourceStoringSink::SetFacts(const Facts& facts) {
  state_->facts = facts;
  state_->SendFacts();
}

void SourceStoringSink::AddSymbols(const SymbolListing& listing) {
  if (listing.symbols.hidden()) {
    if (!state_->kallsyms) state_->notices.push_back(HiddenSymbolsNotice("the input's kallsyms"));
    return;
  }
  state_->has_kernel_symbols = state_->has_kernel_symbols || ListsKernel({&listing, 1});
  next().AddSymbols(listing);
}

void SourceStoringSink::AddHistory(std::span<const HistoryRecord> records) {
  state_->SendNamedModules();
  for (const HistoryRecord& record : records) {
    if (const auto* module = std::get_if<ModuleLoad>(&record.what)) {
      state_->modules[module->name] = *module;
    }
  }
  next().AddHistory(records);
}

void SourceStoringSink::AddEvents(const Batch& batch) {
  state_->ChooseSymbols();
  next().AddEvents(batch);
}

void SourceStoringSink::Finish() {
  state_->ChooseSymbols();
  next().Finish();
}

std::vector<Notice> SourceStoringSink::notices() const {
  std::vector<Notice> all = state_->notices;
  for (Notice& notice : state_->archiver.notices()) all.push_back(std::move(notice));
  return all;
}

}  // namespace kmem
