// Allocates known amounts, so that tests know the true answer. For throw-away guests only: it
// cannot be unloaded, and never gives back what it keeps.
//
//   echo 1 >/sys/module/kmem_leaky/parameters/leak       requests now forget their frees
//   echo 40 >/sys/module/kmem_leaky/parameters/serve     one request, of 40 objects
//   echo 8192 >/sys/module/kmem_leaky/parameters/pin     take pages; keep the first of each block
//   echo 9 >/sys/module/kmem_leaky/parameters/exhaust    take blocks of an order until one fails

#include <linux/gfp.h>
#include <linux/list.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

enum { kObjectBytes = 1000, kRingOrder = 4, kTableBytes = 256 * 1024 };

static bool leak;
module_param(leak, bool, 0600);

// Each call stays a frame of its own: the barrier after it rules out a tail call.
static noinline void leaky_new_request(void) {
  void* object = kmalloc(kObjectBytes, GFP_KERNEL);
  if (!leak) kfree(object);
  barrier_data(object);
}

static noinline void leaky_new_ring(void) {
  struct page* ring = alloc_pages(GFP_KERNEL, kRingOrder);
  if (ring && !leak) __free_pages(ring, kRingOrder);
  barrier();
}

static noinline void leaky_new_table(void) {
  void* table = vmalloc(kTableBytes);
  if (!leak) vfree(table);
  barrier_data(table);
}

static noinline void leaky_serve(unsigned int objects) {
  while (objects--) leaky_new_request();
  leaky_new_ring();
  leaky_new_table();
}

static noinline void leaky_pin(unsigned int pages) {
  struct page *page, *next;
  LIST_HEAD(taken);

  while (pages-- && (page = alloc_page(GFP_KERNEL))) list_add(&page->lru, &taken);
  list_for_each_entry_safe(page, next, &taken, lru) {
    list_del(&page->lru);
    if (page_to_pfn(page) % pageblock_nr_pages != 0) __free_page(page);
  }
}

static noinline void leaky_exhaust(unsigned int order) {
  struct page *page, *next;
  LIST_HEAD(taken);

  while ((page = alloc_pages(GFP_NOWAIT | __GFP_NOWARN, order))) list_add(&page->lru, &taken);
  list_for_each_entry_safe(page, next, &taken, lru) {
    list_del(&page->lru);
    __free_pages(page, order);
  }
}

static int leaky_act(const char* text, const struct kernel_param* parameter) {
  void (*action)(unsigned int) = parameter->arg;
  unsigned int number;
  int error = kstrtouint(text, 0, &number);

  if (!error) action(number);
  return error;
}

static const struct kernel_param_ops leaky_action = {.set = leaky_act};
module_param_cb(serve, &leaky_action, leaky_serve, 0200);
module_param_cb(pin, &leaky_action, leaky_pin, 0200);
module_param_cb(exhaust, &leaky_action, leaky_exhaust, 0200);

static int __init leaky_init(void) { return 0; }
module_init(leaky_init);

MODULE_DESCRIPTION("Known allocations for kmem-archive's tests");
MODULE_LICENSE("Dual MIT/GPL");
