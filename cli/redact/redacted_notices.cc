#include "kmem/cli/redact/redacted_notices.h"

#include "kmem/cli/redact/allow_list.h"
#include "kmem/format/notice_kinds.h"
#include "kmem/reader/late_snapshots.h"

namespace kmem {
namespace {

// Those of a recorder or an importer that are no warnings, and that still bear on the figures.
constexpr std::string_view kNoteKindsToPassOn =
    "cpus_changed backend_changed bpf_skipped fallbacks_missed boot_events_discarded "
    "malformed_records skipped_records task_records_lost pid_namespace short_stacks "
    "symbols_missing symbols_hidden symbols_partial page_layout_unknown page_layout_partial "
    "low_memory snapshot_incomplete scan_limited scan_interrupted cgroup_absent "
    "assumed_migrate_types assumed_page_size assumed_scope supplied_formats page_size_overridden "
    "unresolved_flag_names throttled paused overwritten part_of_recording unknown_records "
    "stray_stacks other_instances joined_traces hashed_pointers hidden_addresses clock_in_ticks "
    "times_unknown skipped_lines missing_lines unended_line";

// A reader works these out again from the new capture.
constexpr std::string_view kKindsOfTheReader = "lost sampled late redacted";

}  // namespace

std::vector<Notice> RedactNotices(Capture& capture, Tally& tally) {
  std::vector<Notice> notices;
  for (const Notice& old : capture.notices()) {
    if (IsAllowed(old.kind, kKindsOfTheReader)) continue;
    tally.Removed("the text of notices");
    if (IsDamage(old)) {
      AddNotice(notices, {"input_damaged",
                          "the capture that this was redacted from was cut short or damaged, so "
                          "events or snapshots may be missing"});
    } else if (IsWarning(old) || IsAllowed(old.kind, kNoteKindsToPassOn)) {
      AddNotice(notices, {old.kind, "the original has a notice of the kind `" + old.kind +
                                        "`, whose text was redacted; the manual's page of "
                                        "notices says what it means"});
    }
  }
  // The new capture is no segment, so a reader could not work this out again.
  if (const std::optional<Notice> late = LateSnapshots(capture)) {
    notices.push_back({late->kind,
                       "the recorder copied /proc long after these events, so growth there is "
                       "unknown"});
  }
  notices.push_back({"redacted",
                     "this capture was redacted: its addresses are made up, names such as task1 "
                     "are stand-ins, and it has no user stacks or kernel log"});
  return notices;
}

}  // namespace kmem
