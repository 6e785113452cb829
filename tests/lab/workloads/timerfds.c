// timerfds N: opens N timerfds, and then closes them all. The kernel frees them by kfree_rcu.
#include <err.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc != 2) errx(2, "usage: timerfds N");
  const int count = atoi(argv[1]);
  const struct rlimit room = {count + 100, count + 100};
  if (setrlimit(RLIMIT_NOFILE, &room) != 0) err(1, "setrlimit");
  int* opened = malloc(count * sizeof *opened);
  for (int i = 0; i < count; ++i) {
    if ((opened[i] = timerfd_create(CLOCK_MONOTONIC, 0)) < 0) err(1, "timerfd_create");
  }
  for (int i = 0; i < count; ++i) close(opened[i]);
  return 0;
}
