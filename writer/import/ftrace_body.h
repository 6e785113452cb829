#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "kmem/writer/decode/trace_line.h"

namespace kmem {

struct PrintedField {
  std::string_view name;
  std::string_view value;   // A call site's includes its module.
  std::string_view second;  // What follows in round brackets: the same value in another form.
};

// The fields of a kmem event, whether its print format or a tool has printed them:
//   [(SITE)] { NAME=VALUE [[MODULE]] [(SECOND)] } [TRAILER]
class PrintedBody {
 public:
  // False unless it has that form, no name twice, and the fields that the event always has. What
  // came before the fault can still be asked for. The fields point into `body`.
  bool Split(std::string_view event, std::string_view body, bool from_perf);
  bool Split(const TraceLine& line) { return Split(line.event, line.body, !line.system.empty()); }

  const std::vector<PrintedField>& fields() const { return fields_; }
  const PrintedField* Find(std::string_view name) const;
  std::string_view Value(std::string_view name) const;  // Empty if there is no such field.

  std::string Names() const;  // Each with a blank after it.
  bool HasNames(std::string_view names) const;

 private:
  bool AddField(std::string_view word, size_t equals);
  bool AddDetail(std::string_view word, std::string_view& rest);
  bool HasFieldsOf(std::string_view event) const;

  std::vector<PrintedField> fields_;
};

bool IsKmemFieldName(std::string_view name);

// Whether text that is no whole entry holds the remains of one.
bool HoldsRemainsOfEntry(std::string_view text);

// Whether an entry that is no kmem event was one before its name lost a character or its colon.
bool WasKmemEvent(const TraceLine& line);

}  // namespace kmem
