/* The workload of ./record, for x86-64. It has no C library, so that its stored copy is small. It
 * stops itself around each round, so that the recorder and the kernel's text see the same events.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>

static inline long call(long number, long first, long second) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second) : "rcx", "r11", "memory");
  return number;
}

__attribute__((noinline)) static long open_device(void) {
  return call(SYS_open, (long)"/dev/uinput", O_RDWR);
}

/* Each round allocates in the uinput module, and frees what the round before allocated there. */
void _start(void) {
  static volatile char pages[4][4096];
  long last = -1;
  for (int round = 0;; round++) {
    call(SYS_kill, call(SYS_getpid, 0, 0), SIGSTOP);
    long device = open_device();
    call(SYS_close, last, 0);
    last = device;
    pages[round % 4][4095] = 1;
  }
}
