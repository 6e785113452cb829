// Takes known amounts of each kind of kernel memory and keeps them. For throw-away guests only.
//
//   echo 100 >/sys/module/kmem_planted/parameters/KIND     takes 100 MiB
//
// KIND is slab, vmalloc, percpu, pages, compound or large_kmalloc.

#include <linux/cpumask.h>
#include <linux/gfp.h>
#include <linux/module.h>
#include <linux/percpu.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

enum { kMiB = 1 << 20, kObjectBytes = 2048, kPerCpuBytes = 8192, kOrder = 3, kLargeBytes = 65536 };

static struct kmem_cache* planted_cache;

// Each takes one MiB. The barrier after a call rules out a tail call, which would hide the caller.
static noinline void planted_slab(void) {
  int left = kMiB / kObjectBytes;

  while (left--) barrier_data(kmem_cache_alloc(planted_cache, GFP_KERNEL));
}

static noinline void planted_vmalloc(void) { barrier_data(vmalloc(kMiB)); }

static noinline void planted_percpu(void) {
  int left = kMiB / kPerCpuBytes / num_possible_cpus();

  while (left--) barrier_data(__alloc_percpu(kPerCpuBytes, 8));
}

static noinline void planted_pages(void) {
  int left = kMiB / PAGE_SIZE;

  while (left--) barrier_data(alloc_page(GFP_KERNEL));
}

static noinline void planted_compound(void) {
  int left = kMiB / (PAGE_SIZE << kOrder);

  while (left--) barrier_data(alloc_pages(GFP_KERNEL | __GFP_COMP, kOrder));
}

// These come straight from the page allocator, and yet count as slab.
static noinline void planted_large_kmalloc(void) {
  int left = kMiB / kLargeBytes;

  while (left--) barrier_data(kmalloc(kLargeBytes, GFP_KERNEL));
}

static int planted_take(const char* text, const struct kernel_param* parameter) {
  void (*take)(void) = parameter->arg;
  unsigned int count;
  int error = kstrtouint(text, 0, &count);

  while (!error && count--) take();
  return error;
}

static const struct kernel_param_ops planted_action = {.set = planted_take};
module_param_cb(slab, &planted_action, planted_slab, 0200);
module_param_cb(vmalloc, &planted_action, planted_vmalloc, 0200);
module_param_cb(percpu, &planted_action, planted_percpu, 0200);
module_param_cb(pages, &planted_action, planted_pages, 0200);
module_param_cb(compound, &planted_action, planted_compound, 0200);
module_param_cb(large_kmalloc, &planted_action, planted_large_kmalloc, 0200);

// A cache with a constructor is never merged, and so keeps its name.
static void planted_construct(void* object) {}

static int __init planted_init(void) {
  planted_cache = kmem_cache_create("planted_cache", kObjectBytes, 0, 0, planted_construct);
  return planted_cache ? 0 : -ENOMEM;
}
module_init(planted_init);

MODULE_DESCRIPTION("Known amounts of memory for kmem-archive's tests");
MODULE_LICENSE("Dual MIT/GPL");
