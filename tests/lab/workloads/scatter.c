// scatter MIB FILE: leaves that much in a tmpfs file, with a free page beside each of its pages, so
// that compaction has much to move.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc != 3) errx(2, "usage: scatter MIB FILE");
  const long page_size = sysconf(_SC_PAGESIZE);
  const char* page = calloc(1, page_size);
  const int files[] = {open(argv[2], O_CREAT | O_WRONLY, 0600), memfd_create("filler", 0)};
  for (long i = 0; i < 2 * (atol(argv[1]) << 20) / page_size; ++i) {
    if (write(files[i % 2], page, page_size) != page_size) err(1, "%s", argv[2]);
  }
  return 0;
}
