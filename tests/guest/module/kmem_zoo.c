// Leaks through every allocator that a driver commonly uses, beside code that only looks as if it
// did. For throw-away guests only: it cannot be unloaded.
//
//   echo 1 >/sys/module/kmem_zoo/parameters/round      run each chosen function once
//   echo vmalloc >/sys/module/kmem_zoo/parameters/only choose those whose name holds this text
//   echo 0 >/sys/module/kmem_zoo/parameters/leak       leave out every leak_* function
//   cat /proc/kmem_zoo                                 FUNCTION KIND BYTES lost|held|freed
//
// Each leak_* keeps 16 to 128 KiB a round, and BYTES is what it has kept since the module was
// loaded, by the allocator's own account. Nothing points to what is lost; what is held is on a list
// or the like. Each fine_* gives back what it takes or stays level, and its BYTES is that level.
// The rings are full after kRingRounds rounds.

#include <linux/bitmap.h>
#include <linux/completion.h>
#include <linux/dma-mapping.h>
#include <linux/dmapool.h>
#include <linux/gfp.h>
#include <linux/idr.h>
#include <linux/kfifo.h>
#include <linux/list.h>
#include <linux/mempool.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/percpu.h>
#include <linux/platform_device.h>
#include <linux/proc_fs.h>
#include <linux/rcupdate.h>
#include <linux/scatterlist.h>
#include <linux/seq_file.h>
#include <linux/skbuff.h>
#include <linux/slab.h>
#include <linux/timer.h>
#include <linux/version.h>
#include <linux/vmalloc.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

enum { kEach = 32, kBytes = 1000, kRingRounds = 4, kArea = 64 * 1024 };

struct item {
  char data[kBytes - 64];
  struct list_head list;
  struct rcu_head rcu;  // Not at the start: older kernels tell kfree_rcu only this address.
};

static bool leak = true;
module_param(leak, bool, 0600);
static char only[64];
module_param_string(only, only, sizeof(only), 0600);

static struct device* device;
static struct kmem_cache *cache, *bulk_cache;
static mempool_t* mempool;
static char text[kBytes];
static unsigned long* tally;  // The bytes of the function that is running.

// Neither inlined, cloned nor merged with its twin, so that each is a frame under its own name.
#define CASE static noinline __attribute__((noipa)) void
#define REPEAT(count) for (unsigned int i = 0; i < (count); ++i)

// Makes leak_NAME and fine_NAME of one body, which gives back what it took unless `keep`.
#define TWINS(name)                                  \
  static __always_inline void use_##name(bool keep); \
  CASE leak_##name(void) {                           \
    use_##name(true);                                \
    barrier();                                       \
  }                                                  \
  CASE fine_##name(void) {                           \
    use_##name(false);                               \
    barrier();                                       \
  }                                                  \
  static __always_inline void use_##name(bool keep)

// The barrier keeps the compiler from dropping an allocation that nothing uses.
static __always_inline bool kept(bool keep, const void* memory, size_t bytes) {
  barrier_data(memory);
  if (keep && memory) *tally += bytes;
  return keep || !memory;
}

static __always_inline void keep_or_kfree(bool keep, void* object) {
  if (!kept(keep, object, ksize(object))) kfree(object);
}

static __always_inline void keep_or_vfree(bool keep, void* area, size_t bytes) {
  if (!kept(keep, area, PAGE_ALIGN(bytes))) vfree(area);
}

// Slab objects.

TWINS(kmalloc) { REPEAT(kEach) keep_or_kfree(keep, kmalloc(kBytes, GFP_KERNEL)); }
TWINS(kzalloc) { REPEAT(8 * kEach) keep_or_kfree(keep, kzalloc(90, GFP_KERNEL)); }
TWINS(kcalloc) { REPEAT(kEach) keep_or_kfree(keep, kcalloc(20 + i, 30, GFP_KERNEL)); }
TWINS(kmalloc_node) { REPEAT(kEach) keep_or_kfree(keep, kmalloc_node(kBytes, GFP_KERNEL, 0)); }
TWINS(kmalloc_large) { keep_or_kfree(keep, kmalloc(7 * PAGE_SIZE, GFP_KERNEL)); }
TWINS(kstrdup) { REPEAT(kEach) keep_or_kfree(keep, kstrdup(text, GFP_KERNEL)); }
TWINS(kasprintf) { REPEAT(kEach) keep_or_kfree(keep, kasprintf(GFP_KERNEL, "%u%s", i, text)); }
TWINS(kmemdup) { REPEAT(kEach) keep_or_kfree(keep, kmemdup(text, kBytes, GFP_KERNEL)); }
TWINS(bitmap) { REPEAT(kEach) keep_or_kfree(keep, bitmap_zalloc(8 * kBytes, GFP_KERNEL)); }

TWINS(krealloc) {
  REPEAT(kEach) keep_or_kfree(keep, krealloc(kmalloc(100, GFP_KERNEL), kBytes, GFP_KERNEL));
}

TWINS(kvmalloc) {
  void* object = kvmalloc(8 * PAGE_SIZE, GFP_KERNEL);
  if (!kept(keep, object, 8 * PAGE_SIZE)) kvfree(object);
}

TWINS(cache) {
  REPEAT(kEach) {
    void* object = kmem_cache_alloc(cache, GFP_KERNEL);
    if (!kept(keep, object, ksize(object))) kmem_cache_free(cache, object);
  }
}

TWINS(bulk_slab) {
  void* objects[kEach];
  if (!kmem_cache_alloc_bulk(bulk_cache, GFP_KERNEL, kEach, objects)) return;
  REPEAT(kEach) kept(keep, objects[i], ksize(objects[i]));
  if (!keep) kmem_cache_free_bulk(bulk_cache, kEach, objects);
  memzero_explicit(objects, sizeof(objects));
}

TWINS(mempool) {
  REPEAT(kEach) {
    void* object = mempool_alloc(mempool, GFP_KERNEL);
    if (!kept(keep, object, ksize(object))) mempool_free(object, mempool);
  }
}

TWINS(devm) {
  REPEAT(kEach) {
    void* object = devm_kzalloc(device, 800, GFP_KERNEL);
    if (!kept(keep, object, ksize(object))) devm_kfree(device, object);
  }
}

TWINS(skb) {
  REPEAT(kEach) {
    struct sk_buff* skb = alloc_skb(1500, GFP_KERNEL);
    if (skb && !kept(keep, skb, ksize(skb) + ksize(skb->head))) kfree_skb(skb);
  }
}

TWINS(kfifo) {
  REPEAT(8) {
    struct kfifo fifo;
    if (kfifo_alloc(&fifo, 4096, GFP_KERNEL)) return;
    if (!kept(keep, fifo.kfifo.data, ksize(fifo.kfifo.data))) kfifo_free(&fifo);
  }
}

TWINS(sg_table) {
  REPEAT(kEach) {
    struct sg_table table;
    if (sg_alloc_table(&table, 30, GFP_KERNEL)) return;
    if (!kept(keep, table.sgl, ksize(table.sgl))) sg_free_table(&table);
  }
}

// Counts the nodes that hold nothing but the way to `index`.
static void count_new_nodes(struct xarray* array, unsigned long index) {
  XA_STATE(state, array, index);
  struct xa_node* node;

  rcu_read_lock();
  xas_load(&state);
  node = xas_is_node(&state) ? state.xa_node : NULL;
  for (; node && node->count == 1; node = rcu_dereference(node->parent)) *tally += ksize(node);
  rcu_read_unlock();
}

TWINS(xarray) {
  static struct xarray arrays[2] = {XARRAY_INIT(arrays[0], 0), XARRAY_INIT(arrays[1], 0)};
  static unsigned long next;
  REPEAT(kEach) {
    next += XA_CHUNK_SIZE;
    if (xa_is_err(xa_store(&arrays[keep], next, text, GFP_KERNEL))) return;
    if (keep) count_new_nodes(&arrays[keep], next);
    if (!keep) xa_erase(&arrays[keep], next);
  }
}

TWINS(idr) {
  static struct idr idrs[2] = {IDR_INIT(idrs[0]), IDR_INIT(idrs[1])};
  static int next;
  REPEAT(kEach) {
    next += XA_CHUNK_SIZE;
    if (idr_alloc(&idrs[keep], text, next, 0, GFP_KERNEL) != next) return;
    if (keep) count_new_nodes(&idrs[keep].idr_rt, next);
    if (!keep) idr_remove(&idrs[keep], next);
  }
}

CASE leak_hoard(void) {
  static LIST_HEAD(hoard);
  REPEAT(kEach) {
    struct item* item = kmalloc(sizeof(*item), GFP_KERNEL);
    if (kept(true, item, ksize(item)) && item) list_add(&item->list, &hoard);
  }
}

// vmalloc and per-CPU memory.

TWINS(vmalloc) { keep_or_vfree(keep, vmalloc(kArea), kArea); }
TWINS(vzalloc) { REPEAT(2) keep_or_vfree(keep, vzalloc(30000), 30000); }
TWINS(vmalloc_user) { keep_or_vfree(keep, vmalloc_user(kArea), kArea); }

// As the kernel reckons it: a copy for each CPU, and lately a memory cgroup's pointer for each
// four bytes.
static size_t percpu_bytes(size_t size) {
  const bool tagged = IS_ENABLED(CONFIG_MEMCG) && LINUX_VERSION_CODE >= KERNEL_VERSION(5, 19, 0);
  return size * num_possible_cpus() + (tagged ? size / 4 * sizeof(void*) : 0);
}

TWINS(percpu) {
  REPEAT(16) {
    void __percpu* copies = __alloc_percpu(1024, 8);
    if (!kept(keep, (void*)(unsigned long)copies, percpu_bytes(1024))) free_percpu(copies);
  }
}

// Pages.

TWINS(pages) {
  REPEAT(2) {
    struct page* block = alloc_pages(GFP_KERNEL, 2);
    if (!kept(keep, block, 4 * PAGE_SIZE)) __free_pages(block, 2);
  }
}

TWINS(zeroed_page) {
  REPEAT(8) {
    const unsigned long page = get_zeroed_page(GFP_KERNEL);
    if (!kept(keep, (void*)page, PAGE_SIZE)) free_page(page);
  }
}

TWINS(pages_exact) {
  void* pages = alloc_pages_exact(9 * PAGE_SIZE, GFP_KERNEL);
  if (!kept(keep, pages, 9 * PAGE_SIZE)) free_pages_exact(pages, 9 * PAGE_SIZE);
}

TWINS(split_pages) {
  struct page* block = alloc_pages(GFP_KERNEL, 4);
  if (!block) return;
  split_page(block, 4);
  REPEAT(16) if (!kept(keep && i % 2, block + i, PAGE_SIZE)) __free_page(block + i);
}

TWINS(bulk_pages) {
  struct page* pages[16] = {};
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 14, 0)
  alloc_pages_bulk(GFP_KERNEL, 16, pages);
#elif LINUX_VERSION_CODE >= KERNEL_VERSION(5, 13, 0)
  alloc_pages_bulk_array(GFP_KERNEL, 16, pages);
#else
  REPEAT(16) pages[i] = alloc_page(GFP_KERNEL);
#endif
  REPEAT(16) if (!kept(keep, pages[i], PAGE_SIZE)) __free_page(pages[i]);
}

// A fine twin would share its pages.
CASE leak_page_frag(void) { REPEAT(kEach) kept(true, netdev_alloc_frag(2048), 2048); }

TWINS(dma_coherent) {
  dma_addr_t handle;
  void* buffer = dma_alloc_coherent(device, 8 * PAGE_SIZE, &handle, GFP_KERNEL);
  if (!kept(keep, buffer, 8 * PAGE_SIZE)) dma_free_coherent(device, 8 * PAGE_SIZE, buffer, handle);
}

static struct dma_pool* dma_pools[2];

// A pool takes a page when the last is full, and may leave the end of each unused.
TWINS(dma_pool) {
  static dma_addr_t last_page;
  REPEAT(kEach) {
    dma_addr_t handle;
    void* buffer = dma_pool_alloc(dma_pools[keep], GFP_KERNEL, &handle);
    if (!buffer) return;
    if (!kept(keep, buffer, handle >> PAGE_SHIFT != last_page ? PAGE_SIZE : 0)) {
      dma_pool_free(dma_pools[keep], buffer, handle);
    }
    if (keep) last_page = handle >> PAGE_SHIFT;
  }
}

// In another task, and in an interrupt.

static DECLARE_COMPLETION(done);
static void (*errand)(void);

static void run_errand(void) {
  errand();
  complete(&done);
}
static void on_work(struct work_struct* work) { run_errand(); }
static void on_timer(struct timer_list* timer) { run_errand(); }

static void in_kworker(void (*function)(void)) {
  static DECLARE_WORK(work, on_work);
  errand = function;
  schedule_work(&work);
  wait_for_completion(&done);
}

static void in_timer(void (*function)(void)) {
  static DEFINE_TIMER(timer, on_timer);
  errand = function;
  mod_timer(&timer, jiffies);
  wait_for_completion(&done);
}

CASE leak_work(void) { REPEAT(kEach) keep_or_kfree(true, kmalloc(kBytes, GFP_KERNEL)); }
CASE leak_timer(void) { REPEAT(kEach) keep_or_kfree(true, kmalloc(kBytes, GFP_ATOMIC)); }

static void* parcels[100];  // On their way to a free.

static void kfree_parcels(void) { REPEAT(kEach) kfree(parcels[i]); }
static void vfree_parcel(void) { vfree(parcels[0]); }

CASE fine_kworker(void) {
  REPEAT(kEach) parcels[i] = kmalloc(kBytes, GFP_KERNEL);
  in_kworker(kfree_parcels);
}

CASE fine_timer(void) {
  REPEAT(kEach) parcels[i] = kmalloc(kBytes, GFP_KERNEL);
  in_timer(kfree_parcels);
}

CASE fine_vfree_atomic(void) {
  parcels[0] = vmalloc(kArea);
  in_timer(vfree_parcel);
}

// Frees that fire no event of their own.

CASE fine_bulk_free(void) {
  REPEAT(ARRAY_SIZE(parcels)) parcels[i] = kmem_cache_alloc(cache, GFP_KERNEL | __GFP_NOFAIL);
  kmem_cache_free_bulk(cache, ARRAY_SIZE(parcels), parcels);
}

CASE fine_kfree_bulk(void) {
  REPEAT(kEach) parcels[i] = kmalloc(2000, GFP_KERNEL | __GFP_NOFAIL);
  kfree_bulk(kEach, parcels);
}

CASE fine_napi_skb(void) {
  REPEAT(kEach) {
    struct sk_buff* skb = alloc_skb(1500, GFP_KERNEL);
    local_bh_disable();
    if (skb) napi_consume_skb(skb, 1);
    local_bh_enable();
  }
}

CASE fine_kfree_rcu(void) {
  REPEAT(2 * kEach) {
    struct item* item = kmalloc(sizeof(*item), GFP_KERNEL);
    if (item) kfree_rcu(item, rcu);
  }
}

CASE fine_kvfree_rcu(void) {
  struct item* item = vmalloc(kArea);
  if (item) kvfree_rcu(item, rcu);
}

static void free_item(struct rcu_head* head) { kfree(container_of(head, struct item, rcu)); }

CASE fine_call_rcu(void) {
  REPEAT(kEach) {
    struct item* item = kmalloc(sizeof(*item), GFP_KERNEL);
    if (item) call_rcu(&item->rcu, free_item);
  }
}

// Memory that stays, and does not grow.

CASE fine_ring(void) {
  static void* ring[kRingRounds * 2 * kEach];
  static unsigned int next;
  REPEAT(2 * kEach) {
    void** slot = &ring[next++ % ARRAY_SIZE(ring)];
    *tally -= ksize(*slot);
    kfree(*slot);
    *slot = kmalloc(kBytes, GFP_KERNEL);
    *tally += ksize(*slot);
  }
}

CASE fine_page_ring(void) {
  static struct page* ring[kRingRounds * 16];
  static unsigned int next;
  REPEAT(16) {
    struct page** slot = &ring[next++ % ARRAY_SIZE(ring)];
    const bool replaces = *slot;
    if (replaces) put_page(*slot);
    *slot = alloc_page(GFP_KERNEL | __GFP_NOFAIL);
    if (!replaces) *tally += PAGE_SIZE;
  }
}

CASE fine_vmalloc_ring(void) {
  static void* ring[kRingRounds];
  static unsigned int next;
  void** slot = &ring[next++ % ARRAY_SIZE(ring)];
  const bool replaces = *slot;
  vfree(*slot);
  *slot = vmalloc(kArea);
  kept(!replaces, *slot, kArea);
}

CASE fine_set_up_once(void) {
  static void* table[8 * kEach];
  REPEAT(ARRAY_SIZE(table)) {
    if (table[i]) continue;
    table[i] = kzalloc(kBytes, GFP_KERNEL);
    *tally += ksize(table[i]);
  }
}

struct zoo_case {
  const char* name;
  void (*function)(void);
  const char* kind;
  const char* fate;
  void (*context)(void (*)(void));  // Null for the task that asks.
  unsigned long bytes;
};

#define ROW(function, kind, ...) \
  { #function, function, #kind, __VA_ARGS__ }
#define FINE(name, kind) ROW(fine_##name, kind, "freed")
#define BOTH(name, kind, fate) ROW(leak_##name, kind, #fate), FINE(name, kind)

static struct zoo_case cases[] = {
    BOTH(kmalloc, slab, lost),
    BOTH(kzalloc, slab, lost),
    BOTH(kcalloc, slab, lost),
    BOTH(kmalloc_node, slab, lost),
    BOTH(kmalloc_large, slab, lost),
    BOTH(kstrdup, slab, lost),
    BOTH(kasprintf, slab, lost),
    BOTH(kmemdup, slab, lost),
    BOTH(bitmap, slab, lost),
    BOTH(krealloc, slab, lost),
    BOTH(kvmalloc, slab, lost),
    BOTH(cache, slab, lost),
    BOTH(bulk_slab, slab, lost),
    BOTH(mempool, slab, lost),
    BOTH(devm, slab, held),
    BOTH(skb, slab, lost),
    BOTH(kfifo, slab, lost),
    BOTH(sg_table, slab, lost),
    BOTH(xarray, slab, held),
    BOTH(idr, slab, held),
    ROW(leak_hoard, slab, "held"),
    BOTH(vmalloc, vmalloc, lost),
    BOTH(vzalloc, vmalloc, lost),
    BOTH(vmalloc_user, vmalloc, lost),
    BOTH(percpu, percpu, lost),
    BOTH(pages, page, lost),
    BOTH(zeroed_page, page, lost),
    BOTH(pages_exact, page, lost),
    BOTH(split_pages, page, lost),
    BOTH(bulk_pages, page, lost),
    ROW(leak_page_frag, page, "lost"),
    BOTH(dma_coherent, page, lost),
    BOTH(dma_pool, page, held),
    ROW(leak_work, slab, "lost", in_kworker),
    ROW(leak_timer, slab, "lost", in_timer),
    FINE(kworker, slab),
    FINE(timer, slab),
    FINE(vfree_atomic, vmalloc),
    FINE(bulk_free, slab),
    FINE(kfree_bulk, slab),
    FINE(napi_skb, slab),
    FINE(kfree_rcu, slab),
    FINE(kvfree_rcu, vmalloc),
    FINE(call_rcu, slab),
    ROW(fine_ring, slab, "held"),
    ROW(fine_page_ring, page, "held"),
    ROW(fine_vmalloc_ring, vmalloc, "held"),
    ROW(fine_set_up_once, slab, "held"),
};

// The kernel holds the module's parameter lock, so rounds never overlap.
static int zoo_round(const char* value, const struct kernel_param* parameter) {
  if (!device) return -EAGAIN;
  REPEAT(ARRAY_SIZE(cases)) {
    struct zoo_case* one = &cases[i];
    if (!strstr(one->name, strim(only)) || (!leak && strstarts(one->name, "leak_"))) continue;
    tally = &one->bytes;
    if (one->context) one->context(one->function);
    if (!one->context) one->function();
    memset(parcels, 0, sizeof(parcels));  // Their addresses are soon those of leaks.
  }
  return 0;
}

static const struct kernel_param_ops zoo_round_ops = {.set = zoo_round};
module_param_cb(round, &zoo_round_ops, NULL, 0200);

static int zoo_show(struct seq_file* file, void* unused) {
  REPEAT(ARRAY_SIZE(cases)) {
    seq_printf(file, "%s %s %lu %s\n", cases[i].name, cases[i].kind, cases[i].bytes, cases[i].fate);
  }
  return 0;
}

// A cache with a constructor is merged with no other.
static void construct(void* object) {}

static int __init zoo_init(void) {
  struct platform_device* platform = platform_device_register_simple("kmem_zoo", -1, NULL, 0);

  if (IS_ERR(platform)) return PTR_ERR(platform);
  if (dma_coerce_mask_and_coherent(&platform->dev, DMA_BIT_MASK(32))) return -EIO;
  memset(text, 'z', kBytes - 16);
  cache = kmem_cache_create("zoo_object", 700, 0, 0, construct);
  bulk_cache = kmem_cache_create("zoo_bulk", 900, 0, 0, construct);
  mempool = mempool_create_kmalloc_pool(4, kBytes);
  REPEAT(2) dma_pools[i] = dma_pool_create("zoo", &platform->dev, 1024, 1024, 0);
  if (!cache || !bulk_cache || !mempool || !dma_pools[0] || !dma_pools[1]) return -ENOMEM;
  device = &platform->dev;
  return proc_create_single("kmem_zoo", 0400, NULL, zoo_show) ? 0 : -ENOMEM;
}
module_init(zoo_init);

MODULE_DESCRIPTION("Known leaks and look-alikes for kmem-archive's tests");
MODULE_LICENSE("Dual MIT/GPL");
