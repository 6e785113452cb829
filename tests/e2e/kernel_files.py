"""Prints the kernel's files for a made-up machine, with the format strings of its source."""

import random
from collections import Counter

KIB, MIB, GIB = 2**10, 2**20, 2**30
PAGE_FRAMES = ["get_page_from_freelist+0x141/0x160", "__alloc_pages+0x18c/0x300",
               "alloc_pages+0x43/0x100"]
SLAB_FRAMES = ["__kmem_cache_alloc_node+0x1a/0x2b0", "__kmalloc+0x4d/0x150", "kstrdup+0x31/0x60"]
SYSCALL_FRAMES = ["vfs_write+0xc4/0x3b0", "do_syscall_64+0x58/0xc0"]


def meminfo(total=4 * GIB, **changes):
    """Of a healthy 64-bit 6.x. `changes` are in bytes; None drops a line. MemFree is the rest."""
    counters = {
        "MemTotal": total, "MemFree": 0, "MemAvailable": total // 2, "Buffers": 20 * MIB,
        "Cached": 500 * MIB, "SwapCached": 0, "Active": 400 * MIB, "Inactive": 420 * MIB,
        "Active(anon)": 100 * MIB, "Unevictable": 0, "AnonPages": 300 * MIB, "Shmem": 8 * MIB,
        "KReclaimable": 60 * MIB, "Slab": 0, "SReclaimable": 60 * MIB, "SUnreclaim": 40 * MIB,
        "KernelStack": 4 * MIB, "PageTables": 6 * MIB, "VmallocTotal": 2**45 - KIB,
        "VmallocUsed": 24 * MIB, "VmallocChunk": 0, "Percpu": 2 * MIB, "Hugetlb": 0} | changes
    known = {name: value or 0 for name, value in counters.items()}
    counters["Slab"] = changes.get("Slab", known["SReclaimable"] + known["SUnreclaim"])
    used = sum(known[name] for name in "Buffers Cached AnonPages SReclaimable SUnreclaim "
               "PageTables VmallocUsed Percpu Hugetlb".split())
    counters["MemFree"] = changes.get("MemFree", total - used - 10 * MIB)
    return "".join(f"{name + ':':<16}{value:8}\n" if name.startswith("HugePages_") else
                   f"{name + ':':<16}{value // KIB:8} kB\n"
                   for name, value in counters.items() if value is not None)


def slabinfo(caches, page=4096):
    """`caches` gives each name its object size and its number of one-page slabs."""
    text = ("slabinfo - version: 2.1\n# name            <active_objs> <num_objs> <objsize> "
            "<objperslab> <pagesperslab> : tunables <limit> <batchcount> <sharedfactor> : "
            "slabdata <active_slabs> <num_slabs> <sharedavail>\n")
    for name, (size, slabs) in caches.items():
        each = page // size
        text += (f"{name:<17} {each * slabs - 1:6} {each * slabs:6} {size:6} {each:4} {1:4} : "
                 f"tunables {0:4} {0:4} {0:4} : slabdata {slabs:6} {slabs:6} {0:6}\n")
    return text


def vmallocinfo(areas, page=4096, word=8):
    """Each area is a frame and its pages, which are negative for a device's."""
    text, at = "", 0xffffc90000000000 if word == 8 else 0x80000000
    for frame, pages in areas:
        size = (abs(pages) + 1) * page
        what = f"pages={pages} vmalloc N0={pages}" if pages > 0 else "phys=0xfed00000 ioremap"
        text += f"0x{at:x}-0x{at + size:x} {size:7} {frame} {what}\n"
        at += size
    return text


def stack(frames, indent=" "):
    return "".join(f"{indent}{frame}\n" for frame in frames)


def page_owner(blocks):
    """Each block is a frame and an order."""
    return "".join(
        f"Page allocated via order {order}, mask 0xcc0(GFP_KERNEL), pid 7, tgid 7 (sh), ts {n} ns\n"
        f"PFN {0x1000 + 16 * n:#x} type Unmovable Block 8 type Unmovable Flags 0x0(node=0|zone=1)\n"
        + stack([*PAGE_FRAMES, frame, *SYSCALL_FRAMES]) + "\n"
        for n, (frame, order) in enumerate(blocks))


def kmemleak(objects):
    """Each object is a frame and a size."""
    return "".join(
        f"unreferenced object {0xffff888001000000 + 0x4000 * n:#x} (size {size}):\n"
        f'  comm "a b", pid 7, jiffies 4294{n:06} (age 12.5s)\n  hex dump (first 8 bytes):\n'
        f"    73 65 63 72 65 74 00 00{'secret..':>34}\n  backtrace:\n"
        + stack([*SLAB_FRAMES, frame, *SYSCALL_FRAMES], "    [<00000000deadbeef>] ")
        for n, (frame, size) in enumerate(objects))


def code_of(frame):
    """The function and the module."""
    place, _, module = frame.partition(" ")
    return place.split("+")[0].split(".")[0], module.strip("[]") or None


class Machine:
    """For each kind of file, `texts` has its text and `expected` what `figures` must give."""

    def __init__(self, seed, page=4096):
        self.random, self.page = random.Random(seed), page
        self.word = 4 if seed % 3 == 0 else 8
        self.texts, self.expected = {}, {}
        self.frames = [f"work_{n}{suffix}+0x{n + 8:x}/0x90{module}" for n, (suffix, module) in
                       enumerate([("", ""), (".isra.0", ""), ("", " [fat]"), (".cold", " [3c5]")])]
        for add in (self.add_counters, self.add_caches, self.add_areas, self.add_zones,
                    self.add_pages, self.add_objects, self.add_cgroups):
            add()

    def number(self, most):
        return self.random.randint(1, most)

    def add(self, kind, text, **expected):
        self.texts[kind], self.expected[kind] = text, expected

    def add_counters(self):
        total, anon = (4096 + self.number(999)) * MIB, self.number(999) * MIB
        self.add("meminfo", meminfo(total, AnonPages=anon), total_bytes=total, anon=anon,
                 unaccounted_bytes=10 * MIB)

    def add_caches(self):
        caches = {name: (8 * self.number(100), self.number(20000)) for name in
                  ["nf_conntrack_ffff881026e52400", ":t-0000064", "dentry", "kmalloc-64",
                   "kmem_cache"]}
        sizes = {name: slabs * self.page for name, (_, slabs) in caches.items()}
        self.add("slabinfo", slabinfo(caches, self.page), caches=sizes)
        self.add("slabtop", " Active / Total Objects (% used)    : 9 / 10 (90.0%)\n\n"
                 "  OBJS ACTIVE  USE OBJ SIZE  SLABS OBJ/SLAB CACHE SIZE NAME\n" + "".join(
                     f"{slabs * 9:6} {slabs:6} {11:3}% {size / KIB:7.2f}K {slabs:6} {9:8} "
                     f"{sizes[name] // KIB:9}K {name:<23}\n"
                     for name, (size, slabs) in caches.items()), caches=sizes)

    def add_areas(self):
        areas = [(frame, self.number(2000)) for frame in self.frames * 2] + [(self.frames[0], -9)]
        areas.append(("copy_process+0x1/0x9", 4 * MIB // self.page))  # meminfo's KernelStack.
        sums = Counter()
        for frame, pages in areas:
            sums[code_of(frame)] += max(pages, 0) * self.page
        self.add("vmallocinfo", vmallocinfo(areas, self.page, self.word),
                 vmalloc=sums)

    def add_zones(self):
        zones = {zone: [self.number(9000) for _ in range(11)]
                 for zone in [(0, "DMA32"), (0, "Normal"), (1, "Normal")]}
        pages = {zone: sum(count << order for order, count in enumerate(blocks))
                 for zone, blocks in zones.items()}
        free = {zone: count * self.page for zone, count in pages.items()}

        def counts(numbers):
            return "".join(f"{number:6} " for number in numbers) + "\n"

        self.add("buddyinfo", "".join(f"Node {node}, zone {name:>8} {counts(blocks)}"
                                      for (node, name), blocks in zones.items()), zones=free)
        text = ("Page block order: 9\nPages per block:  512\n\n"
                "Free pages count per migrate type at order  " + counts(range(11)))
        for (node, name), blocks in zones.items():
            for kind, part in [("Unmovable", [1] * 11), ("Movable", [n - 1 for n in blocks])]:
                text += f"Node {node:4}, zone {name:>8}, type {kind:>12} {counts(part)}"
        text += "\nNumber of blocks type     Unmovable      Movable \n" + "".join(
            f"Node {node}, zone {name:>8} {5:12} {700:12} \n" for node, name in zones)
        self.add("pagetypeinfo", text, zones=free)
        self.add("zoneinfo", "".join(
            f"Node {node}, zone {name:>8}\n  pages free     {count}\n        min      40\n"
            f"        high     60\n        protection: (0, 9)\n      nr_free_pages {count}\n"
            "  pagesets\n    cpu: 0\n              count: 0\n              high:  13\n"
            "  start_pfn:           1\n" for (node, name), count in pages.items()), zones=free)

    def add_owners(self, kind, text, source, rows):
        """Each row is a frame, its bytes and its allocations."""
        sums = {}
        for frame, *amounts in rows:
            key = (source, *code_of(frame))
            sums[key] = tuple(new and old + new for old, new in zip(sums.get(key, (0, 0)), amounts))
        self.add(kind, text, owners=sums)

    def add_pages(self):
        blocks = [(frame, self.number(4) - 1) for frame in self.frames * 2]
        self.add_owners("page_owner", page_owner(blocks), "page_owner",
                        [(frame, self.page << order, 1) for frame, order in blocks])
        counts = [(frame, self.number(9999)) for frame in self.frames]
        self.add_owners("page_owner_sort", "".join(
            f"{times} times, {times * 2} pages, allocated by OTHERS :\n"
            f"Page allocated via order 1, mask 0xcc0(GFP_KERNEL)\n{stack([*PAGE_FRAMES, frame])}\n"
            for frame, times in counts), "page_owner",
            [(frame, times * 2 * self.page, times) for frame, times in counts])
        self.add_owners("show_stacks", "".join(
            f"{stack([*PAGE_FRAMES, frame, *SYSCALL_FRAMES])}nr_base_pages: {pages}\n\n"
            for frame, pages in counts), "page_owner",
            [(frame, pages * self.page, None) for frame, pages in counts])

    def add_objects(self):
        objects = [(frame, self.number(9000)) for frame in self.frames * 2]
        self.add_owners("kmemleak", kmemleak(objects), "kmemleak",
                        [(frame, size, 1) for frame, size in objects])
        counts = [(frame, self.number(9999)) for frame in self.frames]
        rest = "age=1493302/1493830/1494358 pid=1-1284 cpus=0-3,8 nodes=0-1"
        rows = [(frame, None, count) for frame, count in counts]
        self.add_owners("alloc_calls", "".join(
            f"{count:7} {frame} {rest}\n" for frame, count in counts), "slub", rows)
        self.add_owners("alloc_traces", "".join(
            f"{count:7} {SLAB_FRAMES[-1]} waste={count * 8}/8 {rest}\n"
            f"{stack([*SLAB_FRAMES, frame], ' ' * 8)}\n" for frame, count in counts), "slub", rows)
        text = "allocinfo - version: 1.0\n#     <size>  <calls> <tag info>\n"
        for n, (frame, count) in enumerate(counts):
            function, module = code_of(frame)
            text += (f"{count * 64:12} {count:8} drivers/net/ethernet/maker/card/card_txrx.c:{n} "
                     f"{f'[{module}] ' if module else ''}func:{function} \n")
        self.add_owners("allocinfo", text, "allocinfo",
                        [(frame, count * 64, count) for frame, count in counts])

    def add_cgroups(self):
        slab, dying = self.number(GIB), self.number(900)
        self.add("memory.stat", f"anon 4096\nfile 0\nkernel_stack 16384\npercpu 64\nsock 4096\n"
                 f"slab_reclaimable {slab}\nslab_unreclaimable 8\nslab {slab + 8}\npgfault 12\n",
                 kernel_bytes=[slab + 8 + 16384 + 64])
        self.add("cgroups", "#subsys_name\thierarchy\tnum_cgroups\tenabled\ncpu\t2\t80\t1\n"
                 f"memory\t3\t{90 + dying}\t1\npids\t4\t90\t1\n", dying_cgroups=dying)


def figures(account, keys):
    """Those parts of a report that `Machine.expected` has."""
    found = account | {line["name"]: line["bytes"] for line in account["lines"]} | {
        "caches": {row["cache"]: row["bytes"] for row in account["caches"]},
        "vmalloc": {(row["caller"], row["module"]): row["bytes"] for row in account["vmalloc"]},
        "zones": {(row["node"], row["zone"]): row["free_bytes"] for row in account["zones"]},
        "owners": {(row["source"], row["function"], row["module"]): (row["bytes"], row["objects"])
                   for row in account["owners"]},
        "kernel_bytes": [row["kernel_bytes"] for row in account["cgroups"]]}
    return {key: found.get(key) for key in keys}
