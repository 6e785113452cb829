/* Forks, files, pipes and sockets on two CPUs. Its children take names that start with "kmw".
 * It expects a FAT image on /dev/loop0 and leaves some memory allocated on purpose. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define OK(call)                     \
  ({                                 \
    long r_ = (call);                \
    if (r_ < 0) err(1, "%s", #call); \
    r_;                              \
  })

static char buf[32768];

static void pin(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set); /* fails, harmlessly, with one CPU */
}

static void reap(void) {
  int status;
  while (wait(&status) > 0)
    if (status) errx(1, "a child failed");
}

/* Creates n files and deletes three in four. */
static void files(const char* dir, int cpu, int n) {
  char path[64];
  for (int i = 0; i < 2 * n; i++) {
    snprintf(path, sizeof path, "%s/a-longish-name-%d-%d", dir, cpu, i % n);
    if (i < n) {
      int fd = OK(open(path, O_CREAT | O_WRONLY, 0644));
      OK(write(fd, buf, 100 + i * 997 % 12000));
      close(fd);
    } else if (i % 4) {
      OK(unlink(path));
    }
  }
}

static void pipes(void) {
  for (int i = 0, p[2]; i < 40; i++) {
    OK(pipe(p));
    OK(write(p[1], buf, 1 + i * 500));
    OK(read(p[0], buf, sizeof buf));
    close(p[0]), close(p[1]);
  }
}

/* Queues n messages on this CPU and frees them on the other. Big ones provoke extfrag events. */
static void sockets(int cpu, int type, int n, int size, int step) {
  int s[2], room = 1 << 28;
  OK(socketpair(AF_UNIX, type, 0, s));
  OK(setsockopt(s[0], SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof room));
  for (int i = 0; i < n; i++) OK(send(s[0], buf, size + i * step, 0));
  pin(!cpu);
  while (recv(s[1], buf, sizeof buf, MSG_DONTWAIT) > 0)
    ;
  close(s[0]), close(s[1]);
  pin(cpu);
}

int main(int argc, char** argv) {
  if (argc > 1) return 0;
  OK(mount("/dev/loop0", "/mnt", "vfat", 0, NULL));
  for (int cpu = 0; cpu < 2; cpu++) {
    if (OK(fork())) continue;
    prctl(PR_SET_NAME, cpu ? "kmw-cpu1" : "kmw-cpu0");
    pin(cpu);
    for (int i = 0; i < 6; i++) {
      if (!OK(fork())) OK(execl(argv[0], argv[0], "child", NULL));
      reap();
    }
    files("/tmp", cpu, 60);
    files("/mnt", cpu, 40);
    pipes();
    sockets(cpu, SOCK_DGRAM, 60, 1, 131);
    sockets(cpu, SOCK_STREAM, 250, sizeof buf, 0);
    return 0;
  }
  reap();
  return 0;
}
