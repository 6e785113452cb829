#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kmem/format/batch.h"
#include "kmem/format/facts.h"
#include "kmem/format/history_record.h"
#include "kmem/format/kernel_symbols.h"
#include "kmem/format/object.h"
#include "kmem/format/page_layout.h"
#include "kmem/format/schema.h"

namespace kmem {

struct ScanPart;

// Where a source of events (the kernel, another tool's file) sends what it learns. A source sends
// the description first, and a schema and the history up to an event before that event. Calls
// come from one thread at a time. By default each is ignored.
class Sink {
 public:
  virtual ~Sink() = default;

  // These two replace what an earlier call gave.
  virtual void SetFacts(const Facts& /*facts*/) {}
  virtual void SetPageLayout(const PageLayout& /*layout*/) {}

  virtual void AddSchemas(std::span<const Schema> /*schemas*/) {}
  virtual void AddSymbols(const SymbolListing& /*listing*/) {}
  virtual void AddSnapshot(const Snapshot& /*snapshot*/) {}
  virtual void AddHistory(std::span<const HistoryRecord> /*records*/) {}
  virtual void AddEvents(const Batch& /*batch*/) {}

  // The allocations that were outstanding when a segment began, and before them the records that
  // name their tasks and modules. Both come in time order.
  virtual void AddPrehistory(std::span<const HistoryRecord> /*records*/) {}
  virtual void AddCarried(const Batch& /*batch*/) {}
  virtual void AddScan(const ScanPart& /*part*/) {}

  // Returns the handle for AddObjectPart, which must then be given info.size bytes, in order and
  // at most kObjectPartBytes at a time. Other calls may come between the parts.
  virtual uint64_t BeginObject(const ObjectInfo& /*info*/) { return 0; }
  virtual void AddObjectPart(uint64_t /*handle*/, std::string_view /*bytes*/) {}

  // Nothing more will come. Whoever made the sink calls this, not the source.
  virtual void Finish() {}
};

// Passes everything on; a base for sinks that watch or amend a part. `next` must outlive its use.
class ForwardingSink : public Sink {
 public:
  explicit ForwardingSink(Sink& next) : next_(&next) {}

  void SetFacts(const Facts& facts) override { next_->SetFacts(facts); }
  void SetPageLayout(const PageLayout& layout) override { next_->SetPageLayout(layout); }
  void AddSchemas(std::span<const Schema> schemas) override { next_->AddSchemas(schemas); }
  void AddSymbols(const SymbolListing& listing) override { next_->AddSymbols(listing); }
  void AddSnapshot(const Snapshot& snapshot) override { next_->AddSnapshot(snapshot); }
  void AddHistory(std::span<const HistoryRecord> records) override { next_->AddHistory(records); }
  void AddEvents(const Batch& batch) override { next_->AddEvents(batch); }
  void AddPrehistory(std::span<const HistoryRecord> records) override {
    next_->AddPrehistory(records);
  }
  void AddCarried(const Batch& batch) override { next_->AddCarried(batch); }
  void AddScan(const ScanPart& part) override { next_->AddScan(part); }
  uint64_t BeginObject(const ObjectInfo& info) override { return next_->BeginObject(info); }
  void AddObjectPart(uint64_t handle, std::string_view bytes) override {
    next_->AddObjectPart(handle, bytes);
  }
  void Finish() override { next_->Finish(); }

 protected:
  Sink& next() const { return *next_; }
  void set_next(Sink& next) { next_ = &next; }

 private:
  Sink* next_;
};

}  // namespace kmem
