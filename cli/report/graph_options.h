#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/views/allocation_profile.h"
#include "kmem/cli/common/options.h"
#include "kmem/cli/render/render.h"

namespace kmem {

// --lines and --offsets.
class FrameDetailOptions {
 public:
  void Declare(Options& options);
  // Throws UsageError if both were given.
  FrameDetail detail() const;

 private:
  bool lines_ = false;
  bool offsets_ = false;
};

// Which allocations a graph shows, and what weighs them.
class GraphOptions {
 public:
  void Declare(Options& options);

  // Those that were named, or else the default one.
  std::vector<Allocator> Allocators(const Replay& replay) const;
  GraphWeight weight() const;
  bool full_stacks() const { return full_stacks_; }
  bool any_given() const { return slab_ || page_ || full_stacks_ || !weight_.empty(); }

 private:
  bool slab_ = false;
  bool page_ = false;
  bool full_stacks_ = false;
  std::string weight_;
};

// --threshold. People get small branches folded, and programs get every row unless they ask.
class ThresholdOption {
 public:
  void Declare(Options& options);
  double Percent(OutputFormat format) const;

 private:
  std::optional<double> percent_;
};

}  // namespace kmem
