// bpf_on SYSTEM/EVENT COMMAND...: runs COMMAND while the tracepoint has a BPF program that returns
// 0, which hides its events from every user of perf. For guests only.
#include <err.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc < 3) errx(2, "usage: bpf_on SYSTEM/EVENT COMMAND...");
  char path[200];
  snprintf(path, sizeof path, "/sys/kernel/tracing/events/%s/id", argv[1]);
  struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT, .size = sizeof attr};
  FILE* id = fopen(path, "re");
  if (id == NULL || fscanf(id, "%llu", &attr.config) != 1) err(125, "%s", path);
  const int event = syscall(SYS_perf_event_open, &attr, -1, 0, -1, PERF_FLAG_FD_CLOEXEC);
  if (event < 0) err(125, "perf_event_open");

  const struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                  {.code = BPF_JMP | BPF_EXIT}};
  static union bpf_attr request = {.prog_type = BPF_PROG_TYPE_TRACEPOINT, .insn_cnt = 2};
  request.insns = (unsigned long)code;
  request.license = (unsigned long)"GPL";
  const int program = syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof request);
  if (program < 0 || ioctl(event, PERF_EVENT_IOC_SET_BPF, program) != 0) err(125, "attaching");

  if (fork() == 0) {
    execvp(argv[2], argv + 2);
    err(127, "%s", argv[2]);
  }
  int status = 0;
  wait(&status);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
