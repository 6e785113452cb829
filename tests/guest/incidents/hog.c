// hog HOW MIB: holds that much memory in the way that HOW names, then touches anonymous memory
// until the OOM killer ends it. For guests only.

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <unistd.h>

enum { kPage = 4096, kMib = 1 << 20 };

static void Check(int ok, const char* what) {
  if (ok) return;
  perror(what);
  exit(1);
}

static char* Map(size_t bytes) {
  char* start =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  Check(start != MAP_FAILED, "mmap");
  madvise(start, bytes, MADV_NOHUGEPAGE);
  return start;
}

int main(int argc, char** argv) {
  static long buffer[kMib / sizeof(long)] = {1};
  Check(argc == 3, "usage: hog anon|messages|pipes|tables MIB");
  const size_t bytes = (size_t)atoi(argv[2]) * kMib;
  Check(write(open("/proc/self/oom_score_adj", O_WRONLY), "1000", 4) == 4, "oom_score_adj");

  if (strcmp(argv[1], "messages") == 0) {  // Each is one kmalloc of a page.
    const int queue = msgget(IPC_PRIVATE, 0600);
    for (size_t held = 0; held < bytes; held += kPage) {
      Check(msgsnd(queue, buffer, 4000, IPC_NOWAIT) == 0, "msgsnd");
    }
  } else if (strcmp(argv[1], "pipes") == 0) {  // No counter has their pages.
    for (size_t held = 0; held < bytes; held += kMib) {
      int ends[2];
      Check(pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, kMib) > 0, "pipe");
      Check(write(ends[1], buffer, kMib) == kMib, "write");
    }
  } else if (strcmp(argv[1], "tables") == 0) {  // A read maps the zero page, through a new table.
    const size_t reach = 2 * kMib;
    const volatile char* start = Map(bytes / kPage * reach);
    for (size_t i = 0; i < bytes / kPage; ++i) (void)start[i * reach];
  }
  for (;;) {
    char* start = Map(kMib);
    for (size_t at = 0; at < kMib; at += kPage) start[at] = 1;
  }
}
