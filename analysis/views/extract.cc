#include "kmem/analysis/views/extract.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kmem/analysis/views/output_tree.h"
#include "kmem/symbolizer/elf/module_files.h"
#include "kmem/symbolizer/elf/object_id.h"

namespace kmem {
namespace {

using StoredForms = std::set<std::pair<std::string_view, ObjectContent>>;

std::string TreePathOf(const ObjectInfo& object) {
  const std::string path(UncompressedModulePath(object.path));
  return path.starts_with('/') ? path : "/" + path;
}

// gdb takes ID and ID.debug. perf takes ID too, but a debug file only from a folder of that name.
std::vector<std::string> ExtractedPaths(const ObjectInfo& object, const StoredForms& stored,
                                        const ExtractOptions& options) {
  const bool is_debug = object.content == ObjectContent::kDebug;
  std::vector<std::string> paths;
  if (!IsBuildId(object.id)) return {TreePathOf(object) + (is_debug ? ".debug" : "")};
  const std::string by_id =
      fmt::format("/.build-id/{}/{}", object.id.substr(0, 2), object.id.substr(2));
  if (options.by_path) {
    paths.push_back(is_debug ? "/usr/lib/debug" + by_id + ".debug" : TreePathOf(object));
  }
  if (!options.by_build_id) return paths;
  if (is_debug) {
    paths.push_back(by_id + ".debug");
    paths.push_back(by_id + "/debug");
  } else if (stored.contains({object.id, ObjectContent::kDebug})) {
    paths.push_back(by_id + (object.kind == ObjectKind::kVdso ? "/vdso" : "/elf"));
  } else {
    paths.push_back(by_id);
  }
  return paths;
}

const char* ExtractedFormName(ObjectContent content) {
  if (content == ObjectContent::kDebug) return "debug";
  return content == ObjectContent::kFull ? "full" : "symbols";
}

}  // namespace

Report MakeExtractReport(Replay& replay, const ExtractOptions& options) {
  Capture& capture = replay.capture();
  const std::vector<ObjectInfo> objects = capture.objects();  // Reading may amend the list.
  StoredForms stored;
  for (const ObjectInfo& object : objects) stored.emplace(object.id, object.content);

  const OutputTree tree(options.directory);
  Report report;
  Table table{.path = "objects",
              .title = "Written below " + options.directory,
              .columns = {{"path", "Path"},
                          {"build_id", "Build-id"},
                          {"stored", "Form"},
                          {"bytes", "Size", Unit::kBytes},
                          {"files", ""}}};
  StoredForms done;
  for (const ObjectInfo& object : objects) {
    const bool has_better = object.content == ObjectContent::kSymbols &&
                            stored.contains({object.id, ObjectContent::kFull});
    if (object.content == ObjectContent::kNone || has_better) continue;
    if (!done.emplace(object.id, object.content).second) continue;
    // The capture reports damage by itself.
    const std::optional<std::string> bytes = capture.ReadObject(object.id, object.content);
    if (!bytes) continue;
    // Only ELF files go out, so that a capture cannot plant a .gdbinit or a script.
    if (!bytes->starts_with("\177ELF")) {
      report.notices.push_back({"not_extracted", object.path + ": not written: not an ELF file"});
      continue;
    }
    std::vector<std::string> paths = ExtractedPaths(object, stored, options);
    for (const OutputTree::Refusal& refusal : tree.Add(paths, *bytes)) {
      report.notices.push_back(
          {"not_extracted", refusal.path + ": not written: " + refusal.reason});
      std::erase(paths, refusal.path);
    }
    if (paths.empty()) continue;
    Value::List files;
    for (const std::string& path : paths) files.emplace_back(path.substr(1));
    table.rows.push_back({object.path, object.has_build_id() ? Value(object.id) : Value(),
                          ExtractedFormName(object.content), bytes->size(), std::move(files)});
  }
  if (done.empty()) table.note = "The capture holds no binaries; `kmem-archive add` puts them in.";
  report.tables.push_back(std::move(table));
  return report;
}

}  // namespace kmem
