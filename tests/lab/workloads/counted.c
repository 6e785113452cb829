/* counted N [wait]: makes the kernel kmalloc and kfree 187 iovecs (2992 bytes in a 64-bit kernel)
 * exactly 4N times: N each in the main thread, an early thread, a late thread and a child. With
 * `wait` it prints a line once the early thread exists, and goes on when standard input ends. */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define IOVECS 187

static long count;
static int null_fd;
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

__attribute__((noinline)) static void* allocate(void* unused) {
  static const struct iovec vectors[IOVECS];
  pthread_mutex_lock(&gate);
  pthread_mutex_unlock(&gate);
  for (long i = 0; i < count; i++) {
    if (writev(null_fd, vectors, IOVECS) < 0) err(1, "writev");
  }
  return unused;
}

int main(int argc, char** argv) {
  if (argc < 2) errx(2, "usage: counted N [wait]");
  count = atol(argv[1]);
  null_fd = open("/dev/null", O_WRONLY);
  if (null_fd < 0) err(1, "/dev/null");

  pthread_t early, late;
  pthread_mutex_lock(&gate);
  if (pthread_create(&early, NULL, allocate, NULL)) errx(1, "pthread_create");
  if (argc > 2) {
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) continue;
  }
  pthread_mutex_unlock(&gate);
  if (pthread_create(&late, NULL, allocate, NULL)) errx(1, "pthread_create");
  allocate(NULL);
  pthread_join(early, NULL);
  pthread_join(late, NULL);

  pid_t child = fork();
  if (child < 0) err(1, "fork");
  if (child == 0) {
    allocate(NULL);
    _exit(0);
  }
  wait(NULL);
  return 0;
}
