#include "kmem/format/notice_kinds.h"

#include <array>
#include <string_view>

namespace kmem {
namespace {

enum class NoticeWeight { kNote, kWarning, kDamage };

struct NoticeKind {
  std::string_view name;
  NoticeWeight weight = NoticeWeight::kNote;
};

// Every kind that the programs give. tests/e2e/test_notices.py holds this table against the source
// and against docs/notices.md.
constexpr auto kNoticeKinds = std::to_array<NoticeKind>({
    {"cut", NoticeWeight::kDamage},
    {"damaged", NoticeWeight::kDamage},
    {"input_damaged", NoticeWeight::kDamage},
    {"lost", NoticeWeight::kWarning},
    {"segment_gap", NoticeWeight::kWarning},
    {"earlier_segments", NoticeWeight::kWarning},
    {"repeated_tracepoint", NoticeWeight::kWarning},
    {"sampled_tracepoints", NoticeWeight::kWarning},
    {"unreliable", NoticeWeight::kWarning},
    {"sampled", NoticeWeight::kWarning},
    {"thinned", NoticeWeight::kWarning},
    // From the recorder
    {"bpf_attached"},
    {"cpus_changed"},
    {"backend_changed"},
    {"bpf_skipped"},
    {"fallbacks_missed"},
    {"boot_events_discarded"},
    {"late"},
    {"malformed_records"},
    {"skipped_records"},
    {"task_records_lost"},
    {"pid_namespace"},
    {"short_stacks"},
    {"symbols_missing"},
    {"page_layout_unknown"},
    {"page_layout_partial"},
    {"low_memory"},
    {"small_segments"},
    {"earlier_kept"},
    {"snapshot_incomplete"},
    {"scan_limited"},
    {"scan_interrupted"},
    {"cgroup_absent"},
    // From an import
    {"assumed_migrate_types"},
    {"assumed_page_size"},
    {"assumed_scope"},
    {"supplied_formats"},
    {"page_size_overridden"},
    {"unresolved_flag_names"},
    {"throttled"},
    {"paused"},
    {"overwritten"},
    {"part_of_recording"},
    {"unknown_records"},
    {"aux_trace"},
    {"stray_stacks"},
    {"other_instances"},
    {"joined_traces"},
    {"hashed_pointers"},
    {"hidden_addresses"},
    {"clock_in_ticks"},
    {"times_unknown"},
    {"skipped_lines"},
    {"missing_lines"},
    {"unended_line"},
    {"unknown_file"},
    {"unreadable_file"},
    // From redact
    {"redacted"},
    // Symbols and binaries
    {"object_refused"},
    {"object_assumed"},
    {"object_missing"},
    {"object_lost"},
    {"not_extracted"},
    {"symbols_slid"},
    {"symbols_refused"},
    {"symbols_hidden"},
    {"symbols_partial"},
    {"unnamed"},
    {"no_lines"},
    {"no_code"},
    // From a view of events
    {"no_match"},
    {"filter_unsure"},
    {"not_recorded"},
    {"not_compared"},
    {"blind_spots"},
    {"growth_elsewhere"},
    {"estimates"},
    {"segments_left_out"},
    {"sample_only"},
    {"no_stacks"},
    {"user_stacks_cut"},
    {"vmalloc_fallback"},
    {"no_page_size"},
    {"no_page_layout"},
    {"outside_page_layout"},
    {"impossible_order"},
    {"no_pfns"},
    {"assumed"},
    {"not_a_page"},
    {"no_snapshots"},
    {"late_snapshots"},
    {"no_samples"},
    {"no_data_address"},
    {"no_access_type"},
    // From account, oom and a diff of accounts
    {"missing_files"},
    {"partial_meminfo"},
    {"counters_overlap"},
    {"stacks_in_vmalloc"},
    {"vmalloc_unknown"},
    {"slabtop_rounds"},
    {"free_list_capped"},
    {"dying_cgroups_estimated"},
    {"backing_pages_left_out"},
    {"several_moments"},
    {"stacks_shortened"},
    {"stacks_of_one_moment"},
    {"unknown_counts"},
    {"unknown_sizes"},
    {"unlike_accounts"},
    {"sum_over_limit"},
    {"filters_unused"},
    {"no_kernel_log"},
    {"repeated_incidents"},
    {"incidents_filtered"},
    {"gfp_unnamed"},
    {"suspects_left_out"},
});

NoticeWeight WeightOf(const Notice& notice) {
  for (const NoticeKind& kind : kNoticeKinds) {
    if (kind.name == notice.kind) return kind.weight;
  }
  return NoticeWeight::kNote;  // Another writer's own.
}

}  // namespace

bool IsWarning(const Notice& notice) { return WeightOf(notice) != NoticeWeight::kNote; }
bool IsDamage(const Notice& notice) { return WeightOf(notice) == NoticeWeight::kDamage; }

}  // namespace kmem
