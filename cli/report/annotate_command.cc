#include <unistd.h>

#include "kmem/analysis/views/annotate.h"
#include "kmem/cli/report/view.h"

namespace kmem {
namespace {

class AnnotateCommand : public View {
  int Run(const std::vector<std::string>& operands) override {
    if (operands.empty()) throw UsageError("no SYMBOL; name the function to disassemble");
    const auto is_input = [](const std::string& word) {
      return word == "-" || access(word.c_str(), F_OK) == 0;
    };
    // The symbol may come before the files or after them.
    std::vector<std::string> files = operands;
    const auto symbol =
        is_input(files.back()) && !is_input(files.front()) ? files.begin() : files.end() - 1;
    options_.symbol = *symbol;
    files.erase(symbol);
    return View::Run(files);
  }

  int Show(Replay& replay) override { return Print(MakeAnnotateReport(replay, options_), replay); }

  AnnotateOptions options_;
};

const bool kAnnotateRegistered = Register<AnnotateCommand>(
    {"annotate", 150, "[FILE...] SYMBOL",
     "Disassemble a function, with source lines, and hits and bytes beside each allocating call",
     "kmem-report annotate capture.kmem main\n"
     "kmem-report annotate capture.kmem alloc_pipe_info -k vmlinux"});

}  // namespace
}  // namespace kmem
