// hog MIB: takes memory until the machine has only MIB available, prints a line, and holds it
// until it is killed. For guests only.
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static long available_kib(void) {
  FILE* meminfo = fopen("/proc/meminfo", "r");
  char line[200];
  long kib = -1;
  while (meminfo != NULL && kib < 0 && fgets(line, sizeof line, meminfo) != NULL) {
    sscanf(line, "MemAvailable: %ld", &kib);
  }
  if (kib < 0) errx(1, "/proc/meminfo has no MemAvailable");
  fclose(meminfo);
  return kib;
}

int main(int argc, char** argv) {
  if (argc != 2) errx(2, "usage: hog MIB");
  while (available_kib() > atol(argv[1]) << 10) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    if (mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) err(1, "mmap");
  }
  puts("ready");
  fflush(stdout);
  pause();
}
