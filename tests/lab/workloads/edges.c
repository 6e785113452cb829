/* mixed.c, then large kmallocs, slab requests for a named node and failed page allocations.
 * It needs two NUMA nodes and 2 MiB huge pages. */
#define main mixed
#include "mixed.c"
#undef main

#include <linux/bpf.h>
#include <string.h>
#include <sys/syscall.h>

/* A pipe's ring takes 40 bytes a page, so these are kmallocs of 10 to 160 KiB. */
static void large_kmallocs(void) {
  for (int i = 0, p[2]; i < 10; i++) {
    OK(pipe(p));
    OK(fcntl(p[1], F_SETPIPE_SZ, 1 << (20 + i % 5)));
    close(p[0]), close(p[1]);
  }
}

/* From CPU 0, BPF arrays on each node in turn. The larger ones come from vmalloc. */
static void node_requests(void) {
  pin(0);
  for (int i = 0; i < 12; i++) {
    union bpf_attr map;
    memset(&map, 0, sizeof map);
    map.map_type = BPF_MAP_TYPE_ARRAY;
    map.key_size = 4;
    map.value_size = 8;
    map.max_entries = 8 << i;
    map.map_flags = BPF_F_NUMA_NODE;
    map.numa_node = i % 2;
    close(OK(syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof map)));
  }
}

static void set_huge_pages(const char* count) {
  int fd =
      OK(open("/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages", O_WRONLY));
  OK(write(fd, count, strlen(count)));
  close(fd);
}

int main(int argc, char** argv) {
  if (argc > 1) return 0;
  pid_t parent = getpid();
  mixed(argc, argv);
  if (getpid() != parent) /* its children return too */
    return 0;
  large_kmallocs();
  node_requests();
  set_huge_pages("1000"); /* more than the node holds */
  set_huge_pages("0");
  return 0;
}
