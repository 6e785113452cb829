#include "kmem/cli/report/graph_options.h"

#include <fmt/core.h>

#include <charconv>

namespace kmem {
namespace {

constexpr double kTextThresholdPercent = 2;
constexpr GraphWeight kEveryGraphWeight[] = {GraphWeight::kBytes, GraphWeight::kWaste,
                                             GraphWeight::kOutstanding, GraphWeight::kHits};

double ParseThreshold(std::string_view text) {
  if (text.ends_with('%')) text.remove_suffix(1);
  double percent = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, percent);
  if (error != std::errc() || stop != end || !(percent >= 0 && percent <= 100)) {
    throw UsageError(fmt::format("--threshold takes a percentage from 0 to 100, not '{}'", text));
  }
  return percent;
}

}  // namespace

void FrameDetailOptions::Declare(Options& options) {
  options.Flag("--offsets", "Tell the calls of one function apart, as name+0x1a", offsets_);
  options.Flag("--lines", "Tell source lines apart, and show inlined functions", lines_);
}

FrameDetail FrameDetailOptions::detail() const {
  if (lines_ && offsets_) throw UsageError("give either --lines or --offsets");
  if (lines_) return FrameDetail::kLine;
  return offsets_ ? FrameDetail::kOffset : FrameDetail::kFunction;
}

void GraphOptions::Declare(Options& options) {
  kinds_.Declare(options);
  std::vector<std::string> weights;
  for (const GraphWeight weight : kEveryGraphWeight) weights.emplace_back(GraphWeightName(weight));
  options.Choice("-w,--weight", weights, "What to weigh stacks by (default: bytes)", weight_);
  options.Flag("--full-stacks", "Keep the allocator's own frames below each call site",
               full_stacks_);
}

GraphWeight GraphOptions::weight() const {
  for (const GraphWeight weight : kEveryGraphWeight) {
    if (GraphWeightName(weight) == weight_) return weight;
  }
  return GraphWeight::kBytes;
}

void ThresholdOption::Declare(Options& options) {
  options.Each("--threshold", "PERCENT",
               fmt::format("Fold smaller branches (default: {} in text, 0 in JSON and CSV)",
                           kTextThresholdPercent),
               [this](const std::string& value) { percent_ = ParseThreshold(value); });
}

double ThresholdOption::Percent(OutputFormat format) const {
  return percent_.value_or(format == OutputFormat::kText ? kTextThresholdPercent : 0);
}

}  // namespace kmem
