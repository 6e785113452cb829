#include "kmem/writer/live/probes/probe_translator.h"

#include <algorithm>

#include "kmem/format/bytes.h"
#include "kmem/writer/live/probes/probe_points.h"

namespace kmem {
namespace {

// A call may go on on another CPU. Idle tasks, and those of other namespaces, have no tid of their
// own to go by.
uint64_t ThreadOfCall(const NewEvent& event) {
  return event.task.tid > 0 ? static_cast<uint64_t>(event.task.tid) : uint64_t{1} << 32 | event.cpu;
}

}  // namespace

// The fields of one kprobe event, by the names that KprobeSet gave them.
class ProbeTranslator::Fetched {
 public:
  Fetched(const Schema& schema, const NewEvent& event) : schema_(schema), event_(event) {}

  const NewEvent& event() const { return event_; }

  // 0 if it was not fetched.
  uint64_t operator[](std::string_view name) const {
    const std::optional<uint32_t> index = schema_.FieldIndex(name);
    return index ? event_.values[*index] : 0;
  }
  uint64_t gfp() const { return (*this)["gfp"] & UINT32_MAX; }

  // The first `count` elements of the array that it has.
  std::vector<uint64_t> Elements(uint64_t count) const {
    std::vector<uint64_t> elements;
    for (size_t i = 0; i < schema_.fields.size(); ++i) {
      if (schema_.fields[i].kind != FieldKind::kUnsignedArray) continue;
      const std::string_view bytes = event_.strings[static_cast<size_t>(event_.values[i])];
      for (size_t at = 0; at + 8 <= bytes.size() && elements.size() < count; at += 8) {
        elements.push_back(Load<uint64_t>(bytes.data() + at, ByteOrder::kLittle));
      }
    }
    return elements;
  }

 private:
  const Schema& schema_;
  const NewEvent& event_;
};

ProbeTranslator::ProbeTranslator(std::vector<Schema> schemas, uint64_t page_size,
                                 uint32_t word_bytes, uint64_t most_elements)
    : schemas_(std::move(schemas)),
      page_size_(page_size),
      word_bytes_(word_bytes),
      most_elements_(most_elements) {}

void ProbeTranslator::Send(ProbeEvent event, NewEvent like,
                           std::initializer_list<uint64_t> values) {
  like.values = values;
  for (const Schema& schema : schemas_) {
    if (schema.name == InfoOf(event).schema_name) receiver_->OnEvent(schema, like);
  }
}

void ProbeTranslator::MissBeyond(ProbeEvent event, uint64_t count) {
  missed_[static_cast<size_t>(event)] += count - std::min(count, most_elements_);
}

void ProbeTranslator::Translate(const Kprobe& kprobe, const Schema& schema, const NewEvent& event,
                                EventReceiver& receiver) {
  receiver_ = &receiver;
  const Fetched fetched(schema, event);
  if (kprobe.part == Kprobe::Part::kEntry) {
    Enter(kprobe, fetched);
  } else if (kprobe.part == Kprobe::Part::kReturn) {
    Return(kprobe, fetched);
  } else if (kprobe.event == ProbeEvent::kVfree) {
    FreeArea(kprobe, fetched);
  } else if (kprobe.event == ProbeEvent::kSlabAllocBulk) {
    AllocateObjects(kprobe, fetched);
  } else if (kprobe.event == ProbeEvent::kSlabFreeBulk) {
    FreeObjects(kprobe, fetched);
  } else if (kprobe.event == ProbeEvent::kKfreeRcu) {
    Send(kprobe.event, event,
         {fetched["caller"], KfreeRcuObject(fetched["ptr"], fetched["second"])});
  } else {
    Send(kprobe.event, event, {fetched["page"], fetched["new_page"]});
  }
}

// What may lie before it are flags, a node or 0, which look like no code.
uint64_t ProbeTranslator::CallerOfVmalloc(const Fetched& fetched) const {
  constexpr uint64_t kLowestCode = 1 << 20;
  if (word_bytes_ == 8 && fetched["site0"] != 0) return fetched["site0"];
  for (const char* name : {"site0", "site1", "site2"}) {
    if (fetched[name] >= kLowestCode && fetched[name] != UINT32_MAX) return fetched[name];
  }
  return fetched["caller"];
}

void ProbeTranslator::Enter(const Kprobe& kprobe, const Fetched& fetched) {
  const NewEvent& event = fetched.event();
  Call call{.event = kprobe.event,
            .first = fetched["start"],
            .second = fetched["end"],
            .gfp = fetched.gfp(),
            .kernel_stack = {event.kernel_stack.begin(), event.kernel_stack.end()},
            .user_stack = {event.user_stack.begin(), event.user_stack.end()}};
  if (kprobe.event == ProbeEvent::kVmalloc) {
    const uint64_t guard = (fetched["area_flags"] & kVmNoGuard) == 0 ? page_size_ : 0;
    call.first = fetched["area_size"] != 0 ? fetched["area_size"] - guard : fetched["size"];
    call.second = CallerOfVmalloc(fetched);
  } else if (kprobe.event == ProbeEvent::kPageAllocBulk) {
    call.first = fetched["array"];
    call.second = static_cast<uint64_t>(std::max(static_cast<int32_t>(fetched["count"]), 0));
    call.slots = fetched.Elements(call.second);
  }
  // The function has no frame yet, so a walk by frame pointers passes over its caller.
  std::vector<uint64_t>& stack = call.kernel_stack;
  const uint64_t caller = fetched["caller"];
  if (!stack.empty() && caller != 0 &&
      std::find(stack.begin(), stack.end(), caller) == stack.end()) {
    stack.insert(stack.begin() + 1, caller);
  }
  // Only those whose return was missed pile up.
  constexpr size_t kDeepest = 8;
  std::vector<Call>& calls = calls_[ThreadOfCall(event)];
  if (calls.size() == kDeepest) calls.erase(calls.begin());
  calls.push_back(std::move(call));
}

void ProbeTranslator::Return(const Kprobe& kprobe, const Fetched& fetched) {
  const auto thread = calls_.find(ThreadOfCall(fetched.event()));
  if (thread == calls_.end()) return;
  std::vector<Call>& calls = thread->second;
  const auto found = std::find_if(calls.rbegin(), calls.rend(),
                                  [&](const Call& call) { return call.event == kprobe.event; });
  if (found == calls.rend()) return;
  const Call call = std::move(*found);
  calls.erase(std::prev(found.base()), calls.end());
  if (calls.empty()) calls_.erase(thread);

  NewEvent like = fetched.event();
  like.kernel_stack = call.kernel_stack;
  like.user_stack = call.user_stack;
  if (call.event == ProbeEvent::kVmalloc) {
    ReturnArea(call, fetched, like);
  } else if (call.event == ProbeEvent::kPageAllocBulk) {
    ReturnPages(call, fetched, like);
  } else if (fetched["result"] == 0) {
    for (const PageBlock& block : BlocksOfRange(call.first, call.second)) {
      Send(call.event, like, {block.pfn, block.order, call.gfp});
    }
  }
}

void ProbeTranslator::ReturnArea(const Call& call, const Fetched& fetched, const NewEvent& like) {
  const uint64_t area = fetched["result"];
  if (area != 0) areas_.insert(area);
  // A request that failed may have any size.
  const uint64_t bytes = std::max(call.first, (call.first + page_size_ - 1) & ~(page_size_ - 1));
  Send(call.event, like, {call.second, area, call.first, bytes, call.gfp});
}

void ProbeTranslator::ReturnPages(const Call& call, const Fetched& fetched, const NewEvent& like) {
  if (call.first == 0) {  // The pages went on a list.
    if (fetched["result"] > 1) missed_[static_cast<size_t>(call.event)] += fetched["result"];
    return;
  }
  MissBeyond(call.event, fetched["result"]);
  std::vector<uint64_t> pages = fetched.Elements(call.slots.size());
  for (size_t i = 0; i < pages.size(); ++i) pages[i] = call.slots[i] == 0 ? pages[i] : 0;
  std::erase(pages, 0);
  if (pages.size() == 1) return;  // It fired mm_page_alloc.
  for (const uint64_t page : pages) Send(call.event, like, {page, 0, call.gfp});
}

void ProbeTranslator::FreeArea(const Kprobe& kprobe, const Fetched& fetched) {
  const bool is_news = areas_.erase(fetched["ptr"]) != 0;
  if (is_news || kprobe.part == Kprobe::Part::kWhole) {
    Send(kprobe.event, fetched.event(), {fetched["caller"], fetched["ptr"]});
  }
}

void ProbeTranslator::AllocateObjects(const Kprobe& kprobe, const Fetched& fetched) {
  const uint64_t count = fetched["count"];
  const bool succeeded = fetched["result"] == count || (fetched["result"] & UINT8_MAX) != 0;
  if (!succeeded || count <= kprobe.first_element) return;
  if (kprobe.first_element != 0) MissBeyond(kprobe.event, count);
  for (const uint64_t object : fetched.Elements(count - kprobe.first_element)) {
    Send(kprobe.event, fetched.event(),
         {fetched["__probe_ret_ip"], object, fetched["object_size"], fetched["slot_size"],
          fetched.gfp(), fetched["cache"]});
  }
}

void ProbeTranslator::FreeObjects(const Kprobe& kprobe, const Fetched& fetched) {
  const uint64_t count = fetched["count"];
  if (count <= kprobe.first_element) return;
  // RCU frees a page of pointers at a time, which follow a small header. Each was given up before.
  constexpr uint64_t kLargestHeader = 64;
  const uint64_t offset = fetched["array"] & (page_size_ - 1);
  const bool from_rcu = fetched["cache"] == 0 && offset != 0 && offset <= kLargestHeader;
  if (kprobe.first_element != 0 && !from_rcu) MissBeyond(kprobe.event, count);
  const uint64_t caller = fetched["caller"];
  for (const uint64_t object : fetched.Elements(count - kprobe.first_element)) {
    Send(kprobe.event, fetched.event(), {caller, object});
  }
}

}  // namespace kmem
