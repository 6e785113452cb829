#include "kmem/cli/common/command.h"

int main(int argc, char** argv) {
  return kmem::RunProgram(
      {"kmem-report", "Explain a capture of Linux kernel memory events, on any machine",
       "overview"},
      argc, argv);
}
