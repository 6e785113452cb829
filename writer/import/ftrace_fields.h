#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kmem/format/facts.h"
#include "kmem/writer/decode/event_parts.h"
#include "kmem/writer/import/ftrace_body.h"
#include "kmem/writer/import/ftrace_survey.h"
#include "kmem/writer/import/importers.h"
#include "kmem/writer/import/stand_in_symbols.h"

namespace kmem {

// Turns the printed fields of events into values, and learns from them what text does not state.
class FtraceFields {
 public:
  // New schemas go to the job's sink.
  FtraceFields(const ImportJob& job, const TraceHabits& habits, StandInSymbols& symbols)
      : job_(job), habits_(habits), symbols_(symbols) {}

  // Sets parts.values and parts.strings, which point into the line. A kmem event gets the fields
  // that it prints, and any other the one field "text". Null if the line is garbled.
  const Schema* Read(const TraceLine& line, EventParts& parts);

  // A header has told how many CPUs were online.
  void SeeCpus(uint64_t count) { cpus_ = count; }
  // After the last line: the word size, hashing, the migrate types and the page layout.
  void Conclude() const;

 private:
  enum class Kind : char { kPointer = 'p', kSigned = 's', kUnsigned = 'u', kString = 't' };

  static Kind KindOf(const PrintedField& field);
  bool AddField(const PrintedField& field, EventParts& parts);
  bool ReadRange(const TraceLine& line, EventParts& parts);
  bool AddPage(std::string_view event, EventParts& parts);
  void AddValue(std::string_view name, Kind kind, uint64_t value, EventParts& parts);
  std::optional<uint64_t> ReadPointer(std::string_view text);
  std::optional<uint64_t> ReadSlabPointer(const PrintedField& field);
  bool SizesAgree() const;
  void WatchMigrateType();
  const Schema* SchemaFor();

  const ImportJob& job_;
  const TraceHabits& habits_;
  StandInSymbols& symbols_;
  PrintedBody body_;
  std::map<std::string, Schema, std::less<>> schemas_;  // By key.
  std::string key_;  // "SYSTEM:EVENT", then for each value so far a blank, its Kind and its name.

  std::optional<uint32_t> word_bits_;
  uint64_t padded_pointers_ = 0;
  uint64_t misaligned_pointers_ = 0;           // Of those.
  std::optional<uint64_t> zero_size_pointer_;  // As it is printed.
  uint64_t cpus_ = 0;
  bool lacks_percpu_total_ = false;
  bool named_flags_ = false;
  bool numeric_flags_ = false;
  std::optional<bool> movable_is_one_;
  std::unordered_map<uint64_t, uint64_t> pfn_of_page_;
};

}  // namespace kmem
