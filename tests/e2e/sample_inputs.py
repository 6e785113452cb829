"""A small perf.data, trace.dat and ftrace text, whose right answers are known by construction."""

from foreign_files import (CONTEXT_KERNEL, CONTEXT_USER, Format, PerfData, Target, ring_page,
                           trace_dat)

AMD64 = Target()
ALLOC = ["unsigned long call_site", "const void * ptr", "size_t bytes_req", "size_t bytes_alloc",
         "gfp_t gfp_flags"]
SIZES = "bytes_req=100 bytes_alloc=128 gfp_flags=GFP_KERNEL|__GFP_ZERO"


def gfp_table(zero_bit):
    return ('"gfp_flags=%s", (REC->gfp_flags) ? __print_flags(REC->gfp_flags, "|", '
            '{(unsigned long)(( gfp_t)0x40u | ( gfp_t)0x80u), "GFP_KERNEL"}, '
            f'{{(unsigned long)(( gfp_t)(1UL << ({zero_bit}))), "__GFP_ZERO"}}) : "none"')


class Kernel:
    """The kmem tracepoints, as 6.1 has them or as 3.2 did."""

    def __init__(self, target=AMD64, old=False, zero_bit=8):
        table = gfp_table(zero_bit)
        page = "struct page * page" if old else "unsigned long pfn"
        self.kmalloc = Format(target, 1, "kmalloc", ALLOC + ([] if old else ["int node"]), table)
        self.kfree = Format(target, 2, "kfree", ALLOC[:2])
        self.page_alloc = Format(target, 3, "mm_page_alloc", [
            page, "unsigned int order", "gfp_t gfp_flags", "int migratetype"], table)
        self.page_free = Format(target, 4, "mm_page_free_direct" if old else "mm_page_free",
                                [page, "unsigned int order"])
        self.batched = Format(target, 5, "mm_pagevec_free" if old else "mm_page_free_batched",
                              [page])
        self.kmalloc_node = (Format(target, 6, "kmalloc_node", ALLOC + ["int node"], table)
                             if old else self.kmalloc)
        self.formats = list(dict.fromkeys(vars(self).values()))


def history(target=AMD64, old=False, **options):
    """Three objects of which one is freed, two blocks of which one is, and a failure of each."""
    kernel = Kernel(target, old)
    perf = PerfData(target, kernel.formats, release="3.2.0" if old else "6.1.0", **options)
    perf.comm(7, "worker")
    site = {"call_site": target.kernel + 0x10, "bytes_req": 100, "bytes_alloc": 128}
    # The free comes first in the file, as another CPU's buffer does.
    perf.event(kernel.kfree, 5000, cpu=2, tid=8, ptr=0xc2000000)
    perf.event(kernel.kmalloc, 1000, ptr=0xc2000000, gfp_flags=0x1c0, node=-1, **site,
               stack=[CONTEXT_KERNEL, target.kernel + 0x10, 0, CONTEXT_USER, 0x401000])
    perf.event(kernel.kmalloc_node, 2000, ptr=0xc2000100, node=-1, **site)
    perf.event(kernel.kmalloc_node, 3000, ptr=0xc2000200, node=1, **site)
    perf.event(kernel.kmalloc, 4000, ptr=0, node=-1, **site)
    for time, tracepoint, pfn, order in [
            (6000, kernel.page_alloc, 16, 1), (7000, kernel.page_alloc, 32, 0),
            (8000, kernel.page_alloc, -1, 9), (9000, kernel.batched, 32, 0),
            (9500, kernel.page_free, 32, 0)]:
        perf.event(tracepoint, time, pfn=pfn, page=0 if pfn < 0 else 0xd0000000 + 32 * pfn,
                   order=order, migratetype=2 if old else 1)
    perf.memory_sample(9900, 0x601040, (70000, 3, 4), 0x10268100142)
    return perf


def stacked_trace_dat(target):
    kernel = Kernel(target)
    stack = Format(target, 9, "kernel_stack", ["int size", "unsigned long caller"], system="ftrace")

    def stack_entry(*offsets, **common):
        return stack.payload(size=len(offsets), **common)[:-target.word] + b"".join(
            target.integer(target.kernel + offset, target.word) for offset in offsets)

    def kmalloc(pointer, **common):
        return kernel.kmalloc.payload(call_site=target.kernel + 4, ptr=pointer, bytes_alloc=8,
                                      **common)

    # An interrupt comes between the first event and its stack, which is on the next page.
    first_cpu = ring_page(target, 1000, [
        (0, kmalloc(0x1000)), (10, kmalloc(0x2000, common_flags=8)),
        (10, stack_entry(0x20, common_flags=8)),
    ]) + ring_page(target, 1030, [(0, stack_entry(*range(0x100, 0x128))), (2**30, kmalloc(0x4000))])
    third_cpu = ring_page(target, 1015, [(0, kmalloc(0x3000))], missed=12)
    return trace_dat(target, kernel.formats + [stack], [first_cpu, b"", third_cpu],
                     f"{target.kernel:x} T _text\n{target.kernel + 2:x} T caller\n"
                     f"{target.kernel + 0x1000:x} T _etext\n")


def line(number, event, task="sh-7", flags="....."):
    return f"{task:>20}   [001] {flags}  5.{number:06}: {event}\n"


def page_lines(pairs):
    return "".join(line(n, f"mm_page_alloc: page={page:016x} pfn={pfn:#x} order=0 migratetype=1 "
                        "gfp_flags=GFP_HIGHUSER_MOVABLE") for n, (page, pfn) in enumerate(pairs))


PLAIN = ("# tracer: nop\n#\n"
         + line(1, f"kmalloc: call_site=open+0x1a/0x60 [fat] ptr=ffff888001000000 {SIZES} node=-1")
         + line(2, f"kmalloc: call_site=add+0x4/0x20 ptr=ffff888001000080 {SIZES} node=-1")
         + line(3, "kfree: call_site=close+0x8/0x20 ptr=ffff888001000000"))
