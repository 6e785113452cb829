/* churn ROUNDS DIR: a fixed amount of varied kernel allocation in each of two processes: files,
 * pipes, sockets, mappings and forks. Put DIR on tmpfs, and empty it between runs. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define OK(call)                       \
  ({                                   \
    long r_ = (long)(call);            \
    if (r_ == -1) err(1, "%s", #call); \
    r_;                                \
  })

static char buf[1 << 16];

/* Deletes the file if it exists, and otherwise creates it. */
static void toggle_file(const char* dir, int process, int number, size_t size) {
  char path[4096];
  snprintf(path, sizeof path, "%s/f%d-%d", dir, process, number);
  if (unlink(path) == 0) return;
  int fd = OK(open(path, O_CREAT | O_WRONLY, 0600));
  OK(write(fd, buf, size));
  close(fd);
}

static void send_and_close(int fd[2], size_t size) {
  OK(write(fd[1], buf, size));
  OK(read(fd[0], buf, size));
  close(fd[0]);
  close(fd[1]);
}

static void touch_mapping(size_t size) {
  char* p = (char*)OK(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (size_t offset = 0; offset < size; offset += 4096) p[offset] = 1;
  munmap(p, size);
}

static void fork_and_wait(void) {
  if (!OK(fork())) _exit(0);
  wait(NULL);
}

int main(int argc, char** argv) {
  if (argc != 3) errx(2, "usage: churn ROUNDS DIR");
  long rounds = atol(argv[1]);
  pid_t child = OK(fork());
  int process = child == 0;
  unsigned seed = 1 + process;

  for (long i = 0; i < rounds; i++) {
    size_t size = 1 + rand_r(&seed) % 20000;
    int fd[2];
    switch (rand_r(&seed) % 5) {
      case 0:
        toggle_file(argv[2], process, rand_r(&seed) % 4096, size);
        break;
      case 1:
        OK(pipe(fd));
        send_and_close(fd, size);
        break;
      case 2:
        OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, fd));
        send_and_close(fd, size);
        break;
      case 3:
        touch_mapping(2 * size);
        break;
      case 4:
        if (rand_r(&seed) % 50 == 0)
          fork_and_wait();
        else
          close(OK(epoll_create1(0)));
        break;
    }
  }
  if (child) waitpid(child, NULL, 0);
  return 0;
}
