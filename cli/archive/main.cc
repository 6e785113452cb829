#include "kmem/cli/common/command.h"

int main(int argc, char** argv) {
  return kmem::RunProgram(
      {"kmem-archive", "Record Linux kernel memory events into one self-sufficient file", nullptr},
      argc, argv);
}
