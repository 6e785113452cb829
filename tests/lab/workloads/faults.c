/* Writes once to each page of five regions and prints where they were: name, address, pages. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define PAGE 4096
#define ALIGNED __attribute__((aligned(PAGE)))

char data_array[7 * PAGE] ALIGNED = {1};
char bss_array[13 * PAGE] ALIGNED;
static char bss_static_array[5 * PAGE] ALIGNED;
char bss_untouched_array[3 * PAGE] ALIGNED;

__attribute__((noinline)) static void touch(const char* name, volatile char* p, int pages) {
  for (int i = 0; i < pages; i++) p[i * PAGE + 8] = 2;
  printf("%s %p %d\n", name, (void*)p, pages);
}

/* The first page boundary at least one page above p. */
static char* skip_page(char* p) {
  return (char*)(((uintptr_t)p + 2 * PAGE - 1) & -(uintptr_t)PAGE);
}

__attribute__((noinline)) static void touch_stack(void) {
  char area[20 * PAGE]; /* earlier calls have used the top of it */
  touch("stack", skip_page(area), 11);
}

int main(void) {
  touch("data_array", data_array, 7);
  touch("bss_array", bss_array, 13);
  touch("bss_static_array", bss_static_array, 5);
  touch("heap", skip_page(malloc(20 * PAGE)), 17); /* small enough to come from brk */
  touch_stack();
  return 0;
}
