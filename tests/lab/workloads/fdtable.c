// Grows its file table to 8 MiB. No block of pages is so large, so kvmalloc goes on to vmalloc.
#include <err.h>
#include <sys/resource.h>
#include <unistd.h>

int main(void) {
  const struct rlimit limit = {1 << 20, 1 << 20};
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) err(1, "setrlimit");
  if (dup2(STDOUT_FILENO, 1000000) < 0) err(1, "dup2");
  return 0;
}
