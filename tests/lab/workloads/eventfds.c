// eventfds N KEEP MILLISECONDS: opens N eventfds on the first CPU over that time, and closes all
// but KEEP on the last CPU. A child holds the rest until it is killed: a leak of do_eventfd.
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void run_on(long cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  if (sched_setaffinity(0, sizeof only, &only) != 0) err(1, "CPU %ld", cpu);
}

int main(int argc, char** argv) {
  if (argc != 4) errx(2, "usage: eventfds N KEEP MILLISECONDS");
  const int count = atoi(argv[1]), keep = atoi(argv[2]), pause_us = atoi(argv[3]) * 1000 / count;
  int* opened = malloc(count * sizeof *opened);
  run_on(0);
  for (int i = 0; i < count; ++i) {
    if ((opened[i] = eventfd(0, 0)) < 0) err(1, "eventfd");
    if (pause_us > 0) usleep(pause_us);
  }
  run_on(sysconf(_SC_NPROCESSORS_ONLN) - 1);
  for (int i = keep; i < count; ++i) close(opened[i]);
  if (keep > 0 && fork() == 0) {
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    pause();
  }
  return 0;
}
