#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "kmem/analysis/lifetimes/kind.h"
#include "kmem/format/sink.h"

namespace kmem {

// Stands between a recorder and its capture, and follows what is outstanding. It gives each new
// segment that to carry, and at the end it gives it to a scan.
class OutstandingKeeper : public ForwardingSink {
 public:
  static constexpr size_t kDefaultMostCarried = size_t{1} << 18;

  // Past `most` allocations it keeps a thinner sample. Without, it keeps all and carries none.
  OutstandingKeeper(Sink& next, std::optional<size_t> most);
  ~OutstandingKeeper() override;

  void SetFacts(const Facts& facts) override;
  void SetPageLayout(const PageLayout& layout) override;
  void AddSchemas(std::span<const Schema> schemas) override;
  void AddSymbols(const SymbolListing& listing) override;
  void AddHistory(std::span<const HistoryRecord> records) override;
  void AddEvents(const Batch& batch) override;

  std::vector<Notice> notices() const;

  struct Held {
    Kind kind;
    uint64_t address;  // For pages, the first pfn.
    uint64_t size;     // In bytes, or for pages in frames.
    uint64_t time_ns;
    uint32_t group;  // The same for those of one stack, size and flags.
  };
  size_t CountHeld() const;  // No fewer than Drain gives objects, apart from split blocks.
  // It gives back its memory as it goes, and follows nothing afterwards.
  void Drain(const std::function<void(const Held&)>& visit);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kmem
