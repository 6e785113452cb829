#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "kmem/format/sink.h"
#include "kmem/format/totals.h"
#include "kmem/io/input_file.h"

namespace kmem {

// Writes a capture, forward only. Each call has reached the file when it returns, so a writer
// that dies leaves a capture that is merely cut short. It adds history checkpoints by itself.
class CaptureWriter : public Sink {
 public:
  enum class Effort {
    kScratch,    // For a temporary file that is read once.
    kRecording,  // Light on the target.
    kArchive,    // Small.
  };

  // `fd` stays the caller's, and may be a pipe. `name` is for messages.
  CaptureWriter(int fd, std::string name, Effort effort = Effort::kArchive);
  // `sampled` must be set for facts that have a sampling, since the first member says so.
  CaptureWriter(int fd, std::string name, Effort effort, bool sampled);
  ~CaptureWriter() override;

  void SetFacts(const Facts& facts) override;
  void SetPageLayout(const PageLayout& layout) override;
  void AddSchemas(std::span<const Schema> schemas) override;
  void AddSymbols(const SymbolListing& listing) override;
  // Those of a series must come in time order. Files too large for one member become dumps.
  void AddSnapshot(const Snapshot& snapshot) override;
  void AddHistory(std::span<const HistoryRecord> records) override;
  void AddEvents(const Batch& batch) override;
  void AddPrehistory(std::span<const HistoryRecord> records) override;
  void AddCarried(const Batch& batch) override;
  void AddScan(const ScanPart& part) override;
  uint64_t BeginObject(const ObjectInfo& info) override;
  void AddObjectPart(uint64_t handle, std::string_view bytes) override;
  void Finish() override;

  // Stores a copy of /proc files, a dump or a log as it is, under its name. It may be of any size.
  void AddImportedFile(const InputFile& file);

  // Takes over a member of another capture as it is stored, under its own number. To extend a
  // capture, copy all its members in order and then add to them: its end member is held back for
  // Finish, and a capture that had none stays cut short.
  void CopyMember(std::string_view name, std::string_view stored);

  // The tasks, mappings and modules that hold now, as the start of the next segment's history.
  std::vector<HistoryRecord> RestateHistory() const;

  // Of what has reached the file.
  const EventTotals& totals() const;
  uint64_t lost_events() const;
  bool lost_is_exact() const;  // No loss was of unknown size.
  uint64_t bytes_written() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
