#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kmem/writer/live/backend.h"
#include "kmem/writer/live/kernel/call_convention.h"
#include "kmem/writer/live/kernel/kprobe_group.h"

namespace kmem {

// A kprobe fetches a fixed number of an array's elements, whatever the array's length.
inline constexpr uint32_t kMostFetchedElements = 128;

// One kprobe event. KprobeSet::Definitions names its fields.
struct Kprobe {
  enum class Part : uint8_t {
    kWhole,
    kEntry,  // The next kReturn of its task completes it.
    kReturn,
    kBackup,  // Of a free that another probe has usually seen already.
  };

  ProbeEvent event = ProbeEvent::kVmalloc;
  Part part = Part::kWhole;
  uint32_t first_element = 0;  // Of the part of an array that it fetches.
  PlannedEvent planned;        // For a backend, to which it is one more tracepoint.
};

// Places the kprobes from which a ProbeTranslator makes probe events. They cost nothing until a
// backend opens them, and go with this object.
class KprobeSet {
 public:
  // With kBpf they fetch nothing, since a program on each reads what it needs.
  enum class Reader { kKprobe, kBpf };

  KprobeSet(const Tracefs& tracefs, std::span<const PlannedProbe> wishes, uint32_t word_bytes,
            Reader reader = Reader::kKprobe);

  const std::vector<Kprobe>& kprobes() const { return kprobes_; }
  // Those that are followed, and those whose calls this kernel does not have.
  const std::vector<ProbeEvent>& seen() const { return seen_; }
  const std::vector<BlindSpot>& refused() const { return refused_; }
  KprobeGroup& group() { return group_; }
  const KprobeGroup& group() const { return group_; }

 private:
  struct Definition {
    Kprobe::Part part = Kprobe::Part::kWhole;
    bool at_return = false;
    std::string arguments;
    std::string filter;
    uint32_t first_element = 0;
    std::string function;  // Empty for the event's own.
  };

  std::vector<Definition> Definitions(ProbeEvent event) const;
  std::vector<Definition> BareDefinitions(ProbeEvent event) const;
  std::vector<Definition> VmallocDefinitions() const;
  std::string Fetch(std::string_view field, uint32_t argument) const;
  std::string FetchCaller() const;
  std::string FetchArray(std::string_view array, uint32_t first, uint32_t end) const;
  std::vector<Definition> InTwoSizes(const Definition& common, std::string_view array) const;

  // The reason, if it cannot.
  std::optional<std::string> Place(const PlannedProbe& wish);
  bool TryPlace(const PlannedProbe& wish, std::string_view function);

  Tracefs tracefs_;
  uint32_t word_bytes_;
  Reader reader_;
  CallConvention convention_;
  KprobeGroup group_;
  std::vector<Kprobe> kprobes_;
  std::vector<ProbeEvent> seen_;
  std::vector<BlindSpot> refused_;
};

}  // namespace kmem
