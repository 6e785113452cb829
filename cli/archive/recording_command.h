#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kmem/cli/archive/probe_option.h"
#include "kmem/cli/common/command.h"
#include "kmem/writer/live/recorder.h"

namespace kmem {

// What `record` and `top` share: whose events to take, how, and the exit codes of a command.
class RecordingCommand : public Command {
 public:
  int Run(const std::vector<std::string>& operands) final;
  // Only a command's own status needs telling apart from ours.
  int failure_code() const final;

 protected:
  void DeclareScope(Options& options);
  void DeclareSample(Options& options);
  void DeclareKernelInterface(Options& options);
  // Prints those that are new.
  void Warn(const std::vector<Notice>& notices);
  RecordOptions& recording() { return recording_; }
  const RecordOptions& recording() const { return recording_; }

 private:
  // Checks the command's own options, and finishes recording(). Throws UsageError.
  virtual void Settle() = 0;
  virtual int Record(Recorder& recorder) = 0;

  void SettleSample();

  RecordOptions recording_;
  std::vector<std::string> pids_;
  std::optional<uint64_t> grace_ns_;
  std::string backend_;
  std::optional<uint64_t> sample_;
  std::optional<uint64_t> sample_seed_;
  ProbeOption probe_option_;
  std::vector<Notice> warned_;
};

}  // namespace kmem
