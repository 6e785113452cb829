#include "kmem/writer/live/probes/kprobe_set.h"

#include <fmt/core.h>

#include <cerrno>
#include <system_error>

#include "kmem/writer/live/probes/probe_points.h"

namespace kmem {
namespace {

bool FillsArray(ProbeEvent event) {
  return event == ProbeEvent::kSlabAllocBulk || event == ProbeEvent::kPageAllocBulk;
}

}  // namespace

KprobeSet::KprobeSet(const Tracefs& tracefs, std::span<const PlannedProbe> wishes,
                     uint32_t word_bytes, Reader reader)
    : tracefs_(tracefs),
      word_bytes_(word_bytes),
      reader_(reader),
      convention_(CallConvention::OfThisKernel(word_bytes)),
      group_(tracefs) {
  for (const PlannedProbe& wish : wishes) {
    const size_t before = kprobes_.size();
    std::optional<std::string> reason = Place(wish);
    if (reason && KernelLacksCalls(wish.event)) reason.reset();
    if (!reason) {
      seen_.push_back(wish.event);
      continue;
    }
    refused_.push_back({std::string(InfoOf(wish.event).name()), *reason});
    // Without their frees, all areas would look leaked.
    if (wish.event == ProbeEvent::kVfree && std::erase(seen_, ProbeEvent::kVmalloc) != 0) {
      refused_.push_back({std::string(InfoOf(ProbeEvent::kVmalloc).name()), *reason});
      for (size_t i = before; i > 0 && kprobes_.back().event == ProbeEvent::kVmalloc; --i) {
        kprobes_.pop_back();
        group_.RemoveLast();
      }
    }
  }
}

std::string KprobeSet::Fetch(std::string_view field, uint32_t argument) const {
  const std::optional<std::string> place = convention_.Argument(argument);
  return place ? fmt::format(" {}={}", field, *place) : "";
}

std::string KprobeSet::FetchCaller() const {
  const std::optional<std::string> place = convention_.ReturnAddress();
  return place ? " caller=" + *place : "";
}

// Reading beyond the array is harmless, and what lies there is never stored.
std::string KprobeSet::FetchArray(std::string_view array, uint32_t first, uint32_t end) const {
  constexpr uint32_t kLongestField = 64;
  std::string text;
  for (uint32_t at = first; at < end; at += kLongestField) {
    text += fmt::format(" from{}=+{}({}):x{}[{}]", at, at * word_bytes_, array, 8 * word_bytes_,
                        std::min(kLongestField, end - at));
  }
  return text;
}

// Most arrays are short, and should not fill the buffer as long ones do.
std::vector<KprobeSet::Definition> KprobeSet::InTwoSizes(const Definition& common,
                                                         std::string_view array) const {
  constexpr uint32_t kShort = 16;
  std::vector<Definition> both(2, common);
  both[0].arguments += FetchArray(array, 0, kShort);
  both[1].arguments += FetchArray(array, kShort, kMostFetchedElements);
  both[1].filter = fmt::format("count > {}", kShort);
  both[1].first_element = kShort;
  return both;
}

// The kernel runs the later probe of a function first. So the return comes first here, and the
// entry's stack is taken before the return address is replaced.
std::vector<KprobeSet::Definition> KprobeSet::VmallocDefinitions() const {
  const std::string function = VmallocAreaFunction().value_or("");
  const auto member = [&](std::string_view field, uint32_t word) {
    return fmt::format(" {}=+{}({})", field, word * word_bytes_,
                       convention_.Argument(1).value_or(""));
  };
  std::string arguments;
  if (function.empty()) {
    arguments = Fetch("size", 1) + Fetch("gfp", 5) + Fetch("site0", 9);
    // A pgprot_t of two words, and its alignment, may move the last argument.
    if (word_bytes_ == 4) arguments += Fetch("site1", 10) + Fetch("site2", 11);
  } else {
    arguments = member("area_size", kVmSizeWord) + member("area_flags", kVmFlagsWord) +
                Fetch("gfp", 2) + member("site0", kVmCallerWord);
    if (word_bytes_ == 4) arguments += member("site1", kVmCallerWord + 1);
  }
  return {{Kprobe::Part::kReturn, true, " result=$retval", "", 0, function},
          {Kprobe::Part::kEntry, false, arguments + FetchCaller(), "", 0, function}};
}

std::vector<KprobeSet::Definition> KprobeSet::Definitions(ProbeEvent event) const {
  using Part = Kprobe::Part;
  switch (event) {
    case ProbeEvent::kVmalloc:
      return VmallocDefinitions();
    case ProbeEvent::kVfree: {
      // Within their own file, compilers inline any of the three.
      const std::string arguments = Fetch("ptr", 1) + FetchCaller();
      return {{Part::kWhole, false, arguments, "ptr != 0", 0, "vfree"},
              {Part::kBackup, false, arguments, "ptr != 0", 0, "vfree_atomic"},
              {Part::kBackup, false, arguments}};
    }
    case ProbeEvent::kKfreeRcu:
      return {{Part::kWhole, false, Fetch("ptr", 1) + Fetch("second", 2) + FetchCaller()}};
    case ProbeEvent::kSlabAllocBulk:
      return InTwoSizes({Part::kWhole, true,
                         " result=$retval:x32 count=size gfp=flags object_size=s->object_size"
                         " slot_size=s->size cache=s->name:string"},
                        "p");
    case ProbeEvent::kSlabFreeBulk:
      return InTwoSizes({Part::kWhole, false,
                         Fetch("cache", 1) + Fetch("count", 2) + Fetch("array", 3) + FetchCaller()},
                        convention_.Argument(3).value_or(""));
    case ProbeEvent::kPageAllocBulk: {
      const std::string slots = FetchArray("page_array", 0, kMostFetchedElements);
      return {{Part::kReturn, true, " result=$retval" + slots},
              {Part::kEntry, false,
               " gfp=gfp count=nr_pages array=page_array" + FetchCaller() + slots}};
    }
    case ProbeEvent::kPageAllocContig:
      return {{Part::kReturn, true, " result=$retval:x32"},
              {Part::kEntry, false,
               Fetch("start", 1) + Fetch("end", 2) + Fetch("gfp", 4) + FetchCaller()}};
    case ProbeEvent::kPageMove:
      return {{Part::kWhole, false, Fetch("new_page", 1) + Fetch("page", 2)}};
  }
  return {};
}

std::vector<KprobeSet::Definition> KprobeSet::BareDefinitions(ProbeEvent event) const {
  if (FillsArray(event)) return {{Kprobe::Part::kReturn, true}, {Kprobe::Part::kEntry}};
  std::vector<Definition> definitions = Definitions(event);
  std::erase_if(definitions, [](const Definition& one) { return one.first_element != 0; });
  for (Definition& one : definitions) one.arguments.clear();
  return definitions;
}

bool KprobeSet::TryPlace(const PlannedProbe& wish, std::string_view function) {
  const size_t before = kprobes_.size();
  for (const Definition& one :
       reader_ == Reader::kBpf ? BareDefinitions(wish.event) : Definitions(wish.event)) {
    const std::optional<std::string> name =
        group_.Add(one.at_return,
                   (one.function.empty() ? std::string(function) : one.function) + one.arguments);
    if (name) {
      // At a return, 32-bit ARM saves only some registers, and a walk from them crashes the kernel.
      const bool stack =
          wish.stack && (!one.at_return || (one.part == Kprobe::Part::kWhole && word_bytes_ == 8));
      kprobes_.push_back({wish.event,
                          one.part,
                          one.first_element,
                          {group_.system(), *name, one.filter, stack, true}});
    } else if (one.part != Kprobe::Part::kBackup) {
      const int error_number = errno;
      for (; kprobes_.size() > before; kprobes_.pop_back()) group_.RemoveLast();
      errno = error_number;
      return false;
    }
  }
  return true;
}

std::optional<std::string> KprobeSet::Place(const PlannedProbe& wish) {
  if (!tracefs_.Exists("kprobe_events")) {
    return "this kernel has no kprobe events; build it with CONFIG_KPROBE_EVENTS=y";
  }
  const char* const no_array =
      "a kprobe cannot read the array when the call returns; that takes the BPF backend, or Linux "
      "6.9 with CONFIG_PROBE_EVENTS_BTF_ARGS=y";
  const bool fetches_at_return = FillsArray(wish.event) && reader_ == Reader::kKprobe;
  if (fetches_at_return &&
      tracefs_.TryRead("README").value_or("").find("<argname>") == std::string::npos) {
    return no_array;
  }
  for (const std::string_view function : ProbedFunctions(wish.event)) {
    if (TryPlace(wish, function)) return std::nullopt;
    const int error_number = errno;
    if (error_number == ENOENT) continue;
    if (error_number == EINVAL && fetches_at_return) return no_array;
    return fmt::format("the kernel refuses a kprobe on {} ({}); see error_log in tracefs", function,
                       std::generic_category().message(error_number));
  }
  return fmt::format("this kernel has no function {}; try a newer kmem-archive",
                     ProbedFunctions(wish.event).front());
}

}  // namespace kmem
