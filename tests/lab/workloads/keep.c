/* keep N DIR: creates 5N empty files in DIR and deletes 4N, then waits for the RCU frees.
 * With DIR on tmpfs, exactly N objects from shmem_alloc_inode stay allocated. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char** argv) {
  char name[32];
  if (argc != 3) errx(2, "usage: keep N DIR");
  int files = 5 * atoi(argv[1]);
  if (chdir(argv[2])) err(1, "%s", argv[2]);
  for (int i = 0; i < files; i++) {
    snprintf(name, sizeof name, "keep-%d", i);
    int fd = open(name, O_CREAT | O_EXCL | O_WRONLY, 0600);
    if (fd < 0) err(1, "%s", name);
    close(fd);
  }
  for (int i = 0; i < files; i++) {
    snprintf(name, sizeof name, "keep-%d", i);
    if (i % 5 && unlink(name)) err(1, "%s", name);
  }
  sleep(7);
  return 0;
}
