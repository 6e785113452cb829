#include <fmt/core.h>
#include <linux/perf_event.h>

#include <ctime>
#include <map>
#include <set>

#include "kmem/format/text.h"
#include "kmem/writer/collector.h"
#include "kmem/writer/decode/sample_memo.h"
#include "kmem/writer/import/importers.h"
#include "kmem/writer/import/inferred_facts.h"
#include "kmem/writer/import/perf_deferred_stacks.h"
#include "kmem/writer/import/perf_header.h"
#include "kmem/writer/import/perf_history.h"
#include "kmem/writer/import/perf_records.h"
#include "kmem/writer/import/perf_scope.h"

namespace kmem {
namespace {

// How the samples of one PerfEvent become events.
struct SampleDecoder {
  Schema schema;
  const TracepointFormat* format = nullptr;
  std::optional<SampleMemo::Kind> memo_kind;
  bool keeps_raw = false;  // A tracepoint whose format is missing.
};

std::string PerfClockName(std::optional<int32_t> id) {
  if (!id) return "perf";
  if (*id == CLOCK_MONOTONIC) return "monotonic";
  if (*id == CLOCK_MONOTONIC_RAW) return "monotonic_raw";
  if (*id == CLOCK_BOOTTIME) return "boottime";
  if (*id == CLOCK_REALTIME) return "realtime";
  return *id == CLOCK_TAI ? "tai" : fmt::format("clock {}", *id);
}

bool HasTracepointPayload(const PerfEvent& event) {
  return event.attr.type == PERF_TYPE_TRACEPOINT && (event.attr.sample_type & PERF_SAMPLE_RAW) != 0;
}

class PerfDataImporter {
 public:
  explicit PerfDataImporter(const ImportJob& job)
      : job_(job),
        header_(job),
        description_(job, header_.order),
        records_(job, description_),
        history_(job, description_),
        deferred_(header_.order) {}

  void Run() {
    Describe();
    job_.sink.SetFacts(job_.facts);
    job_.sink.AddSchemas(schemas_);

    Collector collector(job_.sink);
    uint64_t last_ns = 0;
    auto wrap = wraps_.begin();
    records_.ForEachInTimeOrder([&](const PerfRecords::Record& record) {
      last_ns = record.time_ns;
      for (; wrap != wraps_.end() && wrap->time_ns <= last_ns; ++wrap) collector.Add(*wrap);
      if (record.header.type == PERF_RECORD_SAMPLE) {
        if (!AddSample(record, collector)) ++malformed_samples_;
      } else if (std::optional<HistoryRecord> history = history_.Translate(record)) {
        collector.Add(std::move(*history));
      }
    });
    if (const auto loss = history_.UnreportedLoss()) collector.Add({last_ns, *loss});
    if (paused_) collector.Add({last_ns, Loss{.cpu = kUnknownCpu}});
    collector.Flush();
    if (deferred_.missing() != 0) {
      job_.facts.recording.header.emplace_back(
          "deferred user stacks", fmt::format("none came for {} samples", deferred_.missing()));
    }
    if (malformed_samples_ != 0) {
      job_.NoteDamage(
          fmt::format("{} samples of the perf.data are too short for their event, and are left out",
                      malformed_samples_));
    }
  }

 private:
  void Describe() {
    header_.ReadEvents(job_, description_);
    const PerfRecords::ScanResult scan = records_.Scan(
        header_.data.offset, header_.data.size, [&](const auto& record) { Preview(record); });
    if (description_.events().all().empty()) {
      throw job_.Failure("the perf.data ends before it lists an event; record it again");
    }
    const uint64_t table =
        header_.unfinished ? scan.end_offset : header_.data.offset + header_.data.size;
    NoteUnreadBytes(scan, header_.ReadFeatures(job_, table, description_));
    history_.NoteSkipped(scan);
    DescribeScope(scan);

    if (!job_.options.formats.empty()) UseSuppliedFormats();
    DescribeTarget();
    ParseFormats();
    for (const PerfEvent& event : description_.events().all()) AddDecoder(event);
    InferMigrateTypes(schemas_, job_.facts);
    if (undecoded_samples_ != 0) {
      job_.NoteDamage(fmt::format(
          "{} tracepoint events have no format and so enter no total; to decode them, copy "
          "/sys/kernel/tracing/events from the target, running the same kernel, and give --formats "
          "DIR",
          undecoded_samples_));
    }
  }

  void Preview(const PerfRecords::Record& record) {
    if (record.header.type != PerfDeferredStacks::kRecordType) {
      history_.Preview(record);
    } else if (!deferred_.Add(record.bytes)) {
      job_.NoteDamage("some deferred user stacks of the perf.data are cut short, and are left out");
    }
  }

  void DescribeScope(const PerfRecords::ScanResult& scan) {
    const PerfCommandLine line = DescribePerfScope(job_, description_.events().all());
    std::optional<std::string>& filter = job_.facts.recording.scope.filter;
    if (history_.has_bpf_filter() && !filter) filter = "a BPF filter";
    paused_ = line.pauses;
    if (paused_) {
      job_.Note("paused",
                "perf recorded only within the ranges of its -D, and missed the frees "
                "between them; for leaks, record one range");
    }
    wraps_ = scan.wraps.Losses(line.per_thread);
    if (!wraps_.empty()) {
      job_.Note(
          "overwritten",
          fmt::format("perf ran with --overwrite, and a full buffer kept only its newest events; "
                      "all buffers are whole from {} s on: use --time {},",
                      FormatSeconds(wraps_.back().time_ns + 1),
                      FormatSeconds(wraps_.back().time_ns + 1)));
    }
  }

  void NoteUnreadBytes(const PerfRecords::ScanResult& scan, bool has_features) const {
    if (header_.unfinished) {
      job_.NoteDamage(
          "perf was stopped before it finished the perf.data; every whole record is kept, but its "
          "last events may be missing");
    } else if (!scan.reached_end) {
      job_.NoteDamage(
          fmt::format("the perf.data is cut or damaged at byte {}; the records before that are "
                      "kept; copy it again for the rest",
                      scan.end_offset));
    } else if (!has_features) {
      job_.NoteDamage(
          "the perf.data is cut after its last event, and has lost the description of its machine; "
          "copy it again");
    }
  }

  // The file's own formats come first, and so win.
  void UseSuppliedFormats() {
    TracingData supplied = ReadFormatFolder(job_.options.formats);
    TracingData& own = description_.tracing_data();
    if (!own.ring_page) own.ring_page = supplied.ring_page;
    if (!own.page_size) own.page_size = supplied.page_size;
    if (own.formats.empty()) {
      job_.Note("supplied_formats",
                "the tracepoint formats were supplied with --formats; unless they are the recorded "
                "kernel's own, every figure is wrong");
    }
    own.formats.insert(own.formats.end(), supplied.formats.begin(), supplied.formats.end());
  }

  void DescribeTarget() {
    Target& target = job_.facts.target;
    const TracingData& tracing = description_.tracing_data();
    target.byte_order = header_.order;
    if (tracing.page_size) target.page_size = *tracing.page_size;
    if (const auto word_bytes = tracing.KernelWordBytes()) {
      target.word_bits = 8 * *word_bytes;
    } else if (target.text_anchor && target.text_anchor->address > UINT32_MAX) {
      target.word_bits = 64;
    }
    InferFromArch(target);
    job_.facts.recording.clock = PerfClockName(description_.events().all().front().attr.clock_id);
  }

  void ParseFormats() {
    const KernelAbi abi{header_.order, job_.facts.target.word_bits.value_or(64) / 8};
    for (const TracingData::Format& text : description_.tracing_data().formats) {
      try {
        TracepointFormat format(text.system, text.text, 0, abi);
        if (format.pageblock_order()) job_.facts.target.pageblock_order = format.pageblock_order();
        formats_.emplace(format.type_id(), std::move(format));
      } catch (const Error& error) {
        job_.NoteDamage(error.what());
      }
    }
  }

  void AddDecoder(const PerfEvent& event) {
    const auto id = static_cast<SchemaId>(decoders_.size());
    SampleDecoder& decoder = decoders_.emplace_back();
    const auto format = formats_.find(event.attr.config);
    if (!HasTracepointPayload(event)) {
      decoder.schema = event.parser.SampleSchema(id, event.DisplayName());
    } else if (format != formats_.end()) {
      decoder.format = &format->second;
      decoder.schema = format->second.schema();
      decoder.schema.id = id;
      decoder.memo_kind.emplace(id, format->second);
      if (const auto& notice = format->second.notice()) job_.Note(notice->kind, notice->message);
    } else {
      decoder.keeps_raw = true;
      decoder.schema = {.id = id, .name = event.DisplayName()};
      decoder.schema.fields.push_back(
          {.name = "raw", .kind = FieldKind::kBytes, .size = 1, .type = "u8[]"});
      undecoded_samples_ += event.samples;
    }
    if (event.attr.type == PERF_TYPE_TRACEPOINT && event.attr.sample_period != 1 &&
        decoder.schema.name.starts_with("kmem:")) {
      job_.Note("sampled_tracepoints",
                "perf took only a sample of the kmem events, so totals are too low and outstanding "
                "memory means nothing; record with -c 1");
    }
    if (decoder.schema.name.starts_with("kmem:") && event.samples != 0 &&
        !kmem_events_.insert(decoder.schema.name).second) {
      job_.Note("repeated_tracepoint",
                fmt::format("perf recorded {} more than once, so its events count as often, unless "
                            "filters kept them apart; record with each event named once",
                            decoder.schema.name));
    }
    if (!event.is_dummy() || event.samples != 0) schemas_.push_back(decoder.schema);
  }

  bool AddSample(const PerfRecords::Record& record, Collector& collector) {
    const PerfRecordParser& parser = record.event->parser;
    const SampleDecoder& decoder =
        decoders_[static_cast<size_t>(record.event - description_.events().all().data())];
    if (!parser.ParseSample(record.bytes, sample_)) return false;
    sample_.time_ns = record.time_ns;
    sample_.callchain = deferred_.Complete(sample_.callchain);
    Collector::Likeness* likeness =
        decoder.memo_kind ? memo_.Find(*decoder.memo_kind, sample_) : nullptr;
    if (likeness != nullptr &&
        collector.AddLike(*likeness, sample_.time_ns, sample_.cpu, {sample_.pid, sample_.tid},
                          decoder.format->Address(sample_.raw))) {
      return true;
    }
    if (decoder.format != nullptr) {
      if (!decoder.format->Decode(sample_.raw, parts_)) return false;
    } else if (decoder.keeps_raw) {
      parts_.values = {0};
      parts_.strings = {sample_.raw};
    } else {
      parser.FillSampleValues(sample_, parts_);
    }
    parser.FillContext(sample_, parts_);
    const Collector::Likeness added = collector.Add(decoder.schema, parts_.View());
    if (likeness != nullptr) *likeness = added;
    return true;
  }

  const ImportJob& job_;
  PerfHeader header_;
  PerfDescription description_;
  PerfRecords records_;
  PerfHistory history_;
  PerfDeferredStacks deferred_;
  std::vector<HistoryRecord> wraps_;  // Losses, in time order.
  bool paused_ = false;
  std::map<uint64_t, TracepointFormat> formats_;  // By the kernel's id.
  std::vector<SampleDecoder> decoders_;           // One for each event.
  std::vector<Schema> schemas_;
  std::set<std::string> kmem_events_;  // Those that have samples.
  SampleMemo memo_{size_t{4} << 20};
  PerfSample sample_;
  EventParts parts_;
  uint64_t undecoded_samples_ = 0;
  uint64_t malformed_samples_ = 0;
};

}  // namespace

void ImportPerfData(const ImportJob& job) { PerfDataImporter(job).Run(); }

}  // namespace kmem
