#pragma once

#include <string>
#include <vector>

#include "kmem/analysis/views/source_lines.h"
#include "kmem/cli/report/script_writer.h"

namespace kmem {

// Appends one event to `out`, with its line end.
class EventFormatter {
 public:
  // Both must outlive the formatter.
  EventFormatter(Replay& replay, const ScriptOptions& options);

  void AppendText(std::string& out, const Batch& batch, const Event& event,
                  const EventDetails& details);
  void AppendJsonLine(std::string& out, const Batch& batch, const Event& event,
                      const EventDetails& details);
  void AppendCsvHeader(std::string& out) const;
  void AppendCsv(std::string& out, const Batch& batch, const Event& event,
                 const EventDetails& details);

 private:
  std::string FieldText(const Batch& batch, const Event& event, const EventDetails& details,
                        uint32_t index);
  std::span<const EventPlace> Frames(const EventDetails& details) const;
  const std::string& FrameText(const EventPlace& place);
  const std::string& FrameJson(const EventPlace& place);

  Replay& replay_;
  const ScriptOptions& options_;
  SourceLines lines_;
  // By SiteId, and empty until needed. Most of the output is the same few frames over and over.
  std::vector<std::pair<EventPlace, std::string>> frame_texts_;
  std::vector<std::pair<EventPlace, std::string>> frame_jsons_;
};

}  // namespace kmem
