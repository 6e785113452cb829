// Holds memory in the way that `how` names until it is unloaded. The last four ways each end in
// one allocation that fails with a report in the kernel's log.

#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#define QUIET (__GFP_NOWARN | __GFP_NORETRY)
#define OBJECT_BYTES 4000

static char* how = "";
module_param(how, charp, 0400);
static int mib;
module_param(mib, int, 0400);

static LIST_HEAD(pages);
static LIST_HEAD(objects);
static struct kmem_cache* cache;

static bool hold_page(gfp_t flags, int order) {
  struct page* page = alloc_pages(flags | __GFP_COMP, order);
  if (page) list_add(&page->lru, &pages);
  return page;
}

static void release_pages_if(bool odd_only) {
  struct page *page, *next;
  list_for_each_entry_safe(page, next, &pages, lru) {
    if (odd_only && page_to_pfn(page) % 2 == 0) continue;
    list_del(&page->lru);
    __free_pages(page, compound_order(page));
  }
}

// A cache with a constructor is never merged, so the log calls it by its own name.
static void construct(void* object) {}

static int __init hog_init(void) {
  long left = (long)mib << 20;
  cache = kmem_cache_create("hog_objects", OBJECT_BYTES, 0, 0, construct);
  if (!cache) return -ENOMEM;

  if (!strcmp(how, "slab")) {
    for (; left > 0; left -= OBJECT_BYTES) list_add(kmem_cache_alloc(cache, GFP_KERNEL), &objects);
  } else if (!strcmp(how, "pages")) {
    for (; left > 0; left -= PAGE_SIZE) hold_page(GFP_KERNEL, 0);
  } else if (!strcmp(how, "fragments")) {
    while (hold_page(GFP_KERNEL | QUIET, 0)) continue;
    release_pages_if(true);
    while (hold_page(GFP_KERNEL, 6)) continue;
    release_pages_if(false);
  } else if (!strcmp(how, "atomic")) {
    while (hold_page(GFP_ATOMIC, 0)) continue;
    release_pages_if(false);
  } else if (!strcmp(how, "dma")) {
    while (hold_page(GFP_KERNEL | GFP_DMA | __GFP_NORETRY, 0)) continue;
    release_pages_if(false);
  } else if (!strcmp(how, "vmalloc")) {
    vfree(vmalloc(left));
  }
  return 0;
}
module_init(hog_init);

static void __exit hog_exit(void) {
  struct list_head *object, *next;
  list_for_each_safe(object, next, &objects) kmem_cache_free(cache, object);
  kmem_cache_destroy(cache);
  release_pages_if(false);
}
module_exit(hog_exit);

MODULE_DESCRIPTION("Known ways to run out of memory, for kmem-report's tests");
MODULE_LICENSE("Dual MIT/GPL");
