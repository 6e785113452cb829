#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/views/allocation_profile.h"
#include "kmem/cli/common/options.h"
#include "kmem/cli/render/render.h"
#include "kmem/cli/report/memory_options.h"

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
  KindSet Kinds(const Replay& replay) const { return kinds_.Or(DefaultKind(replay)); }
  GraphWeight weight() const;
  bool full_stacks() const { return full_stacks_; }
  bool any_given() const { return kinds_.any_given() || full_stacks_ || !weight_.empty(); }

 private:
  KindChoice kinds_;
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
