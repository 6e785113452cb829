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
#include "kmem/writer/decode/ftrace_line.h"
#include "kmem/writer/import/importers.h"
#include "kmem/writer/import/stand_in_symbols.h"

namespace kmem {

// Reads the printed fields of events, and learns from them what text does not state.
class FtraceFields {
 public:
  // New schemas go to the job's sink.
  FtraceFields(const ImportJob& job, StandInSymbols& symbols) : job_(job), symbols_(symbols) {}

  // Sets parts.values and parts.strings, which point into the line. A kmem event gets the fields
  // that it prints, and any other the one field "text". Null if the line is unreadable.
  const Schema* Read(const FtraceLine& line, EventParts& parts);

  // After the last line: the word size, hashing, the migrate types and the page layout.
  void Conclude() const;

 private:
  struct Printed {
    std::string_view name;
    std::string_view value;
    std::string_view rest;  // From the value to the end of the line.
  };

  void SplitBody(std::string_view body);
  const Printed* Find(std::string_view name) const;
  bool AddValue(const Printed& printed, EventParts& parts);
  std::optional<uint64_t> ReadPointer(std::string_view text);
  std::optional<uint64_t> ReadSlabPointer(std::string_view text);
  std::optional<uint64_t> ReadPage(const Printed& page, std::string_view event,
                                   std::string_view& field);
  void WatchMigrateType();
  const Schema* SchemaFor(std::string_view system, std::string_view event);

  const ImportJob& job_;
  StandInSymbols& symbols_;
  std::map<std::string, Schema, std::less<>> schemas_;  // By the names of the event and its fields.
  std::vector<Printed> printed_;
  std::vector<std::string_view> names_;  // Of the values so far.
  std::string key_;

  std::optional<uint32_t> word_bits_;
  uint64_t pointers_ = 0;
  uint64_t misaligned_pointers_ = 0;
  std::optional<uint64_t> zero_size_pointer_;  // As it is printed.
  std::optional<bool> movable_is_one_;
  std::unordered_map<uint64_t, uint64_t> pfn_of_page_;
};

}  // namespace kmem
