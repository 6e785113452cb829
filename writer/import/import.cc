#include "kmem/writer/import/import.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kmem/format/version.h"
#include "kmem/writer/import/importers.h"

namespace kmem {
namespace {

struct InputKind {
  const char* source;
  bool (*recognises)(const InputFile& file);
  void (*import)(const ImportJob& job);
};

template <bool (*kStartsAs)(std::string_view)>
bool ByItsStart(const InputFile& file) {
  return kStartsAs(file.Read(0, 64 << 10));
}

constexpr std::array<InputKind, 3> kInputKinds = {{
    {"perf.data", ByItsStart<StartsAsPerfData>, ImportPerfData},
    {"trace.dat", ByItsStart<StartsAsTraceDat>, ImportTraceDat},
    {"ftrace", HoldsFtraceText, ImportFtraceText},
}};

const InputKind* FindInputKind(const InputFile& file) {
  const auto* kind = std::find_if(kInputKinds.begin(), kInputKinds.end(),
                                  [&](const InputKind& each) { return each.recognises(file); });
  return kind != kInputKinds.end() ? kind : nullptr;
}

}  // namespace

bool IsImportable(const InputFile& file) { return FindInputKind(file) != nullptr; }

Facts Import(const Input& input, const ImportOptions& options, Sink& sink) {
  const std::string& name = input.file.name();
  if (input.file.size() == 0) throw Error(name + ": the file is empty; record or copy it again");
  const InputKind* kind = FindInputKind(input.file);
  if (kind == nullptr) {
    throw Error(name + ": not a capture, a perf.data, a trace.dat or ftrace text; check the path");
  }

  Facts facts;
  facts.recording.tool = fmt::format("kmem-archive {}", Version());
  facts.recording.source = kind->source;
  if (input.damage) facts.recording.notices.push_back({kInputDamaged, input.damage->message});
  kind->import({input.file, options, sink, facts});
  sink.SetFacts(facts);
  return facts;
}

}  // namespace kmem
