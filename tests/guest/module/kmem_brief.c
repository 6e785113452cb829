// Makes OBJECTS allocations in a function named FUNCTION as it loads. Builds that differ in those
// have their calls at the same offsets, so a name taken from the wrong build looks plausible.

#include <linux/module.h>
#include <linux/slab.h>

static int objects = OBJECTS;
module_param(objects, int, 0400);

static noinline void FUNCTION(void) {
  void* object = kmalloc(1000, GFP_KERNEL);
  barrier_data(object);
  kfree(object);
}

static int __init brief_init(void) {
  while (objects--) FUNCTION();
  return 0;
}
module_init(brief_init);

static void __exit brief_exit(void) {}
module_exit(brief_exit);

MODULE_DESCRIPTION("Known allocations for kmem-archive's tests");
MODULE_LICENSE("Dual MIT/GPL");
