/* Takes a known number of page faults at one known line, and one inside the vDSO.
 *
 * toucher [wait]: with `wait` it prints a line and reads one before it starts.
 */
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifndef PAGES
#define PAGES 37
#endif

static char* fresh_pages(long bytes) {
  char* pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

  madvise(pages, bytes, MADV_NOHUGEPAGE);
  return pages;
}

static inline __attribute__((always_inline)) void touch_page(volatile char* page) {
  *page = 1; /* the fault */
}

__attribute__((noinline)) long fill_pages(char* pages) {
  long page_size = getpagesize();

  for (int i = 0; i < PAGES; i++) touch_page(pages + i * page_size); /* the inlined call */
  return page_size;
}

int main(int argc, char** argv) {
  if (argc > 1) {
    puts(argv[1]);
    fflush(stdout);
    getchar();
  }
  long page_size = fill_pages(fresh_pages(PAGES * getpagesize())); /* the real call */

  return clock_gettime(CLOCK_MONOTONIC_COARSE, (struct timespec*)fresh_pages(page_size));
}
