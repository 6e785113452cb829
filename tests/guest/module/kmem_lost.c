// Loses or keeps a given number of allocations, in the ways that a scan or a sample must tell
// apart. For throw-away guests only: it cannot be unloaded.
//
//   echo lost_small 1000 >/sys/module/kmem_lost/parameters/run    call that function 1000 times
//
// Nothing points to what lost_* takes, but for others of its kind. The module can reach all that
// held_* takes, and what named_* takes by a number that is no pointer. gone_* frees what it takes.

#include <linux/dma-mapping.h>
#include <linux/list.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/percpu.h>
#include <linux/platform_device.h>
#include <linux/rcupdate.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

enum { kMostKept = 4096 };

struct item {
  char data[64];
  struct list_head list;
  void (*callback)(struct item*);
  struct rcu_head rcu;
};

static struct device* device;
static LIST_HEAD(hoard);

// Neither inlined, cloned nor merged with its twin, so that each is a frame under its own name.
#define CASE static noinline __attribute__((noipa)) void
#define DROP(memory) barrier_data(memory)
#define KEEP(type, value)                \
  do {                                   \
    static type kept[kMostKept];         \
    static unsigned int count;           \
    kept[count++ % kMostKept] = (value); \
    barrier_data(kept);                  \
  } while (0)

static __always_inline struct item* new_item(void) {
  return kzalloc(sizeof(struct item), GFP_KERNEL | __GFP_NOFAIL);
}

CASE lost_small(void) { DROP(kzalloc(256, GFP_KERNEL)); }
CASE lost_large(void) { DROP(kmalloc(32 << 10, GFP_KERNEL)); }
CASE lost_page(void) { DROP(alloc_page(GFP_KERNEL)); }
CASE lost_block(void) { DROP(alloc_pages(GFP_KERNEL, 3)); }
CASE lost_area(void) { DROP(vzalloc(2 * PAGE_SIZE)); }
CASE lost_percpu(void) { DROP((void*)(unsigned long)__alloc_percpu(256, 8)); }
CASE lost_charged(void) { DROP(kzalloc(1024, GFP_KERNEL_ACCOUNT)); }

// Three that point to each other, and to an area and a page.
CASE lost_cycle(void) {
  struct item* first = new_item();
  void** fields = (void**)first->data;

  INIT_LIST_HEAD(&first->list);
  list_add(&new_item()->list, &first->list);
  list_add(&new_item()->list, &first->list);
  fields[0] = vzalloc(PAGE_SIZE);
  fields[1] = alloc_page(GFP_KERNEL);
  barrier();
}

static void on_item_done(struct item* item) {}

CASE lost_callback(void) {
  struct item* item = kzalloc(1024, GFP_KERNEL | __GFP_NOFAIL);
  item->callback = on_item_done;
  DROP(item);
}

CASE held_list(void) { list_add(&new_item()->list, &hoard); }
CASE held_middle(void) { KEEP(void*, new_item()->data + 33); }
CASE held_page(void) { KEEP(struct page*, alloc_page(GFP_KERNEL)); }
CASE held_area(void) { KEEP(void*, vzalloc(PAGE_SIZE) + 100); }
CASE held_percpu(void) { KEEP(void __percpu*, __alloc_percpu(256, 8)); }

static noinline __attribute__((noipa)) void* make_carrier(void) {
  void** carrier = kzalloc(512, GFP_KERNEL | __GFP_NOFAIL);
  KEEP(void*, carrier);
  return carrier;
}

CASE held_by_object(void) {
  void** carrier = make_carrier();
  carrier[5] = kzalloc(192, GFP_KERNEL);
  barrier();
}

CASE named_by_pfn(void) { KEEP(unsigned long, page_to_pfn(alloc_page(GFP_KERNEL | __GFP_NOFAIL))); }
CASE named_by_short_pfn(void) { KEEP(u32, page_to_pfn(alloc_page(GFP_KERNEL | __GFP_NOFAIL))); }

CASE named_by_dma(void) {
  KEEP(dma_addr_t,
       dma_map_page(device, alloc_page(GFP_KERNEL | __GFP_NOFAIL), 0, PAGE_SIZE, DMA_TO_DEVICE));
}

CASE named_object_by_dma(void) {
  KEEP(dma_addr_t,
       dma_map_single(device, kzalloc(2048, GFP_KERNEL | __GFP_NOFAIL), 2048, DMA_TO_DEVICE));
}

// The object that it frees goes straight to another, who loses it.
CASE lost_from_list(void) {
  struct item* item = list_first_entry(&hoard, struct item, list);
  list_del(&item->list);
  kfree(item);
  DROP(new_item());
}

CASE gone_by_rcu(void) { kfree_rcu(new_item(), rcu); }

CASE gone_in_bulk(void) {
  void* objects[4];
  for (int i = 0; i < ARRAY_SIZE(objects); ++i) objects[i] = kmalloc(96, GFP_KERNEL | __GFP_NOFAIL);
  kfree_bulk(ARRAY_SIZE(objects), objects);
}

// A block that goes a page at a time.
CASE gone_in_pieces(void) {
  struct page* block = alloc_pages(GFP_KERNEL | __GFP_NOWARN, 4);
  if (!block) return;
  split_page(block, 4);
  for (int i = 0; i < 16; ++i) __free_page(block + i);
}

#define ROW(function) \
  { #function, function }

static const struct {
  const char* name;
  void (*function)(void);
} cases[] = {
    ROW(lost_small),    ROW(lost_large),         ROW(lost_page),      ROW(lost_block),
    ROW(lost_area),     ROW(lost_percpu),        ROW(lost_charged),   ROW(lost_cycle),
    ROW(lost_callback), ROW(lost_from_list),     ROW(held_list),      ROW(held_middle),
    ROW(held_page),     ROW(held_area),          ROW(held_percpu),    ROW(held_by_object),
    ROW(named_by_pfn),  ROW(named_by_short_pfn), ROW(named_by_dma),   ROW(named_object_by_dma),
    ROW(gone_by_rcu),   ROW(gone_in_bulk),       ROW(gone_in_pieces),
};

static int lost_run(const char* value, const struct kernel_param* parameter) {
  char name[32];
  unsigned int count;

  if (!device || sscanf(value, "%31s %u", name, &count) != 2) return -EINVAL;
  for (int i = 0; i < ARRAY_SIZE(cases); ++i) {
    if (strcmp(name, cases[i].name) != 0) continue;
    for (; count != 0; --count) {
      cases[i].function();
      cond_resched();
    }
    return 0;
  }
  return -ENOENT;
}

static const struct kernel_param_ops lost_run_ops = {.set = lost_run};
module_param_cb(run, &lost_run_ops, NULL, 0200);

static int __init lost_init(void) {
  struct platform_device* platform = platform_device_register_simple("kmem_lost", -1, NULL, 0);

  if (IS_ERR(platform)) return PTR_ERR(platform);
  if (dma_coerce_mask_and_coherent(&platform->dev, DMA_BIT_MASK(64))) return -EIO;
  device = &platform->dev;
  return 0;
}
module_init(lost_init);

MODULE_DESCRIPTION("Known numbers of lost and held allocations for kmem-archive's tests");
MODULE_LICENSE("Dual MIT/GPL");
