#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/lifetimes/replay.h"
#include "kmem/analysis/names/owner_rule.h"
#include "kmem/analysis/query/report.h"
#include "kmem/cli/common/command.h"
#include "kmem/cli/common/source_options.h"
#include "kmem/cli/render/render.h"

namespace kmem {

// One use of an option on the command line.
struct GivenOption {
  std::string name;  // The long one.
  std::string value;
  bool is_filter = false;
};

// What every view shares: the input, filter, source and output options, the notices, and the
// exit code. Most views implement only DeclareOwn and Show.
class View : public Command {
 public:
  void Declare(Options& options) final;
  // Opens the operands as one timeline and calls Show.
  int Run(const std::vector<std::string>& operands) override;

 protected:
  virtual void DeclareOwn(Options& /*options*/) {}
  // Usually `return Print(MakeSomeReport(replay, options_), replay);`.
  virtual int Show(Replay& replay) = 0;
  // Whether it is about what is outstanding. Of segments with gaps it then takes the last run.
  virtual bool WantsOutstanding() const { return false; }
  // What chooses the allocations of the replay.
  virtual Filter ReplayFilter() const { return filter_; }
  // Whether a view of stacks also takes snapshots, with stacks or without.
  virtual bool WantsSnapshots() const { return false; }

  // The files that -i and the operands name, or else capture.kmem.
  std::vector<std::string> InputPaths(const std::vector<std::string>& operands) const;
  Capture Open(const std::vector<std::string>& paths) const;
  Replay MakeReplay(Capture& capture) const;
  void AllowDownloads(Replay& replay) const;  // If --debuginfod was given.

  // Adds the replay's notices, prints the report as the user asked, and returns ExitCode.
  int Print(Report report, Replay& replay) const;
  // For a report that has all its notices.
  void Print(Report report) const;
  // For output that has no place for notices: they go to standard error. Returns ExitCode.
  int PrintNotices(Replay& replay) const;
  int ExitCode(const Capture& capture) const;

  OutputFormat format() const { return format_; }
  const std::optional<uint64_t>& limit() const { return limit_; }  // Print applies it.
  const Filter& filter() const { return filter_; }
  OwnerRule owner_rule() const { return OwnerRule(allocators_); }
  const std::vector<GivenOption>& given_options() const { return given_; }

 private:
  void DeclareInputAndOutput(Options& options);
  void DeclareSources(Options& options);

  std::vector<GivenOption> given_;
  std::vector<std::string> inputs_;
  OutputFormat format_ = OutputFormat::kText;
  std::optional<uint64_t> limit_;
  bool strict_ = false;
  std::optional<uint64_t> threads_;
  std::vector<std::string> allocators_;
  Filter filter_;
  SourceOptions sources_;
};

}  // namespace kmem
