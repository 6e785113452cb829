"""Names of tasks and kernel addresses: sections 5 and 8."""

from builder import MODULES, SITE, TEXT, Capture, Case, case, note, site
from events import Event, Frame, field, schema
from wire import UNKNOWN_CPU, checkpoint, fork, gap, load, loss, name, task_exit, unload


@case("valid/")
def task_names() -> Case:
    """5: name, fork and exit records. An event sees those of its own time."""
    capture = Capture()
    capture.add_history(
        name(10, 42, 42, "sh"), fork(20, (42, 43), (42, 42)), name(30, 42, 43, b"w\xffrker"),
        fork(40, (50, 50), (42, 43)), name(50, 42, 42, "cat", execs=7), task_exit(60, 50, 50))
    capture.add_history(name(70, 42, 43, "renamed"), fork(80, (50, 50), (9, 9)))
    capture.add_chunk(*(note(time, pid=pid, tid=tid, comm=comm) for time, pid, tid, comm in [
        (9, 42, 42, None), (10, 42, 42, "sh"), (19, 42, 43, None), (20, 42, 43, "sh"),
        (30, 42, 42, "sh"), (30, 42, 43, "w\ufffdrker"), (50, 42, 42, "cat"),
        (75, 50, 50, "w\ufffdrker"), (75, -1, 43, "renamed"), (80, 50, 50, None)]))
    return capture.ended()


@case("valid/")
def history_times() -> Case:
    """5: no record takes effect before an earlier one. A late event sees its own time's names."""
    capture = Capture()
    capture.add_history(name(10, 42, 42, "a"), name(100, 7, 7, "other"), name(50, 42, 42, "b"),
                        name(120, 42, 42, "c"), task_exit(200, 7, 7))
    capture.add_history(name(150, 42, 42, "d"))
    capture.add_chunk(note(99, comm="a"), note(100, comm="b"), note(120, comm="c"),
                      note(199, comm="c"), note(200, comm="d"))
    capture.add_chunk(note(20, "late", comm="a"))
    return capture.ended()


@case("valid/")
def checkpoints_and_gaps() -> Case:
    """5: both forget all names. Neither they nor losses make a capture less than whole."""
    capture = Capture()
    capture.add_history(name(0, 42, 42, "kept"), name(0, 7, 7, "gone"), loss(5, 1, 12),
                        loss(5, UNKNOWN_CPU, None), loss(6, 0, 0), checkpoint(10),
                        name(10, 42, 42, "kept"), gap(20), loss(25, 0, 30), name(30, 7, 7, "back"))
    capture.add_chunk(*(note(time, pid=tid, tid=tid, comm=comm) for time, tid, comm in [
        (9, 7, "gone"), (10, 7, None), (10, 42, "kept"), (20, 42, None), (30, 7, "back"),
        (30, 42, None)]))
    return capture.ended(lost=42)


@case("valid/")
def kernel_symbols() -> Case:
    """8: the nearest symbol below, but no mark. Outer frames are return addresses."""
    capture = Capture(SITE)
    capture.add_symbols(*(f"{TEXT + offset:x} {text}" for offset, text in [
        (0x100, "T first"), (0x200, "t second.cold"), (0x210, "t $x"), (0x220, "t .L42"),
        (0x300, "W huge"), (0x80000, "T last"), (0x80100, "T _etext")]))
    capture.add_chunk(
        site(1, TEXT + 0xFF), site(1, TEXT + 0x100, "first+0x0"),
        site(1, TEXT + 0x1FF, "first+0xff"), site(1, TEXT + 0x228, "second.cold+0x28"),
        site(1, TEXT + 0x40000, "huge+0x3fd00"), site(1, TEXT + 0x40400), site(1, TEXT + 0x80110),
        Event(1, SITE, [0], kernel=[
            Frame(TEXT + 0x200, "second.cold", 0), Frame(TEXT + 0x200, "first", 0x100),
            Frame(TEXT + 0x80100, "last", 0x100), Frame(TEXT + 0x100)]))
    return capture.ended()


@case("valid/")
def modules() -> Case:
    """8: a module's symbols count only while it is loaded where its listing saw it."""
    capture = Capture(SITE)
    capture.add_symbols(f"{TEXT:x} T start", f"{MODULES:x} t fat_read\t[fat]",
                        f"{MODULES + 0x800:x} t fat_write\t[fat]", time=10)
    capture.add_symbols(f"{MODULES + 0x100:x} t xfs_read\t[xfs]", time=210)
    capture.add_history(
        load(0, "fat", MODULES, 0x900), load(0, "unlisted", MODULES + 0x900, 0x100),
        unload(100, "fat"), load(200, "xfs", MODULES, 0x1000), load(300, "fat", MODULES, 0x900),
        unload(400, "fat"), load(400, "fat", MODULES + 0x10000, 0x900))
    inside = MODULES + 0x110
    capture.add_chunk(
        site(50, inside, "fat_read+0x110"), site(50, MODULES + 0x810, "fat_write+0x10"),
        site(50, MODULES + 0x910), site(100, inside), site(200, inside, "xfs_read+0x10"),
        site(200, MODULES + 0x10), site(200, MODULES + 0x810, "xfs_read+0x710"),
        site(300, inside, "fat_read+0x110"), site(400, inside), site(400, MODULES + 0x10110))
    return capture.ended()


@case("valid/")
def modules_without_history() -> Case:
    """8: with no load of a module in the history, its listed symbols always count."""
    capture = Capture(SITE)
    capture.add_symbols("c0008000 T start")
    capture.add_symbols("bf000000 t fat_read\t[fat]", time=500)
    capture.add_chunk(site(1, 0xBF000010, "fat_read+0x10"), site(1, 0xC0008004, "start+0x4"))
    return capture.ended()


@case("valid/")
def module_listings() -> Case:
    """8.2: a listing belongs to the nearest load; one of unknown time to the last, if it fits."""
    capture = Capture(SITE)
    starts = {"early": MODULES, "late": MODULES + 0x100000, "last": MODULES + 0x200000,
              "other": MODULES + 0x300000}
    for module, offset, time in [("early", 0, 30), ("late", 0x1000, 60), ("last", 0x1000, 0),
                                 ("other", 0, 0)]:
        capture.add_symbols(f"{starts[module] + offset:x} t {module}_read\t[{module}]", time=time)
    for time, offset in (10, 0), (70, 0x1000):
        capture.add_history(
            *(load(time, module, start + offset, 0x100) for module, start in starts.items()),
            *(unload(time + 10, module) for module in starts))
    early, late, last, other = (start + 4 for start in starts.values())
    capture.add_chunk(
        site(15, early, "early_read+0x4"), site(15, late + 0x1000), site(15, last + 0x1000),
        site(15, other), site(75, early), site(75, late + 0x1000, "late_read+0x4"),
        site(75, last + 0x1000, "last_read+0x4"), site(75, other))
    return capture.ended()


@case("valid/")
def module_ends() -> Case:
    """8.2: a module's last symbol names nothing beyond its page and the module's range."""
    capture = Capture(SITE)
    capture.add_symbols(f"{MODULES:x} t fat_read\t[fat]", f"{MODULES + 0x10000:x} t first\t[xfs]",
                        f"{MODULES + 0x12000:x} ? last\t[xfs]", time=10)
    capture.add_history(load(0, "fat", MODULES, 0x2000))
    capture.add_chunk(
        site(10, MODULES + 0x1FFF, "fat_read+0x1fff"), site(10, MODULES + 0x2000),
        site(10, MODULES + 0x11800, "first+0x1800"), site(10, MODULES + 0x12FFF, "last+0xfff"),
        site(10, MODULES + 0x13000))
    return capture.ended()


@case("valid/")
def module_reloads() -> Case:
    """5, 8.2: a load ends the last of its name, and a listing names no other build."""
    capture = Capture(SITE)
    capture.add_symbols(f"{MODULES:x} t fat_read\t[fat]", time=10)
    capture.add_history(load(10, "fat", MODULES, 0x1000, "a1"),
                        load(20, "fat", MODULES, 0x1000, "b2"), load(30, "fat", MODULES, 0x1000),
                        load(40, "fat", MODULES + 0x10000, 0x1000, "a1"))
    capture.add_symbols(f"{MODULES + 0x10000:x} t fat_read\t[fat]", time=40)
    capture.add_chunk(site(10, MODULES + 4, "fat_read+0x4"), site(20, MODULES + 4),
                      site(30, MODULES + 4, "fat_read+0x4"), site(40, MODULES + 4),
                      site(40, MODULES + 0x10004, "fat_read+0x4"))
    return capture.ended()


@case("valid/")
def module_never_held() -> Case:
    """8.2: a load that ends as it begins is not a listing's load."""
    capture = Capture(SITE)
    capture.add_symbols(f"{MODULES:x} t fat_read\t[fat]", time=10)
    capture.add_history(load(10, "fat", MODULES + 0x10000, 0x1000), unload(10, "fat"),
                        load(20, "fat", MODULES, 0x1000))
    capture.add_chunk(site(10, MODULES + 4), site(20, MODULES + 4, "fat_read+0x4"))
    return capture.ended()


@case("valid/")
def tracer_frames() -> Case:
    """8.1: the tracepoint's own frames are dropped, and a return address follows them."""
    capture = Capture(SITE)
    capture.add_symbols("c100 t perf_trace_kmalloc", "c200 t __traceiter_kmalloc.cold",
                        "c300 T vfs_read", "c400 T vfs_write", "c500 T _etext")
    frames = [Frame(0xC110), Frame(0xC210), Frame(0xC400, "vfs_read", 0x100),
              Frame(0xC120, "perf_trace_kmalloc", 0x20)]
    event = Event(1, SITE, [0], kernel=frames)
    capture.add_chunk(event)
    event.kernel = frames[2:]  # What a reader shows of those that were written.
    return capture.ended()


@case("valid/")
def unknown_tasks_and_modes() -> Case:
    """5, 8.1: tid -1 has no name, and an `ip` is the kernel's only if `cpumode` is 1."""
    bare = schema(0, "cycles", field("ip", pointer=True), tracepoint=False)
    moded = schema(1, "cycles", field("ip", pointer=True), field("cpumode"), tracepoint=False)
    capture = Capture(bare, moded)
    capture.add_symbols("1000 T low_kernel", "2000 T _etext")
    capture.add_history(name(0, -1, -1, "nobody"))
    capture.add_chunk(Event(1, bare, [0x1010], callsite="0x1010"),
                      Event(2, moded, [0x1010, 0], callsite="0x1010"),
                      Event(3, moded, [0x1010, 1], callsite="low_kernel+0x10", pid=-1, tid=-1))
    return capture.ended()


@case("valid/")
def stand_ins() -> Case:
    """8: a stand-in names a function and an offset, and is never shown as an address."""
    first, second = 0x7FFE000001000000, 0x7FFE000002000000
    capture = Capture(SITE)
    capture.add_symbols(f"{first:x} t vfs_read", f"{second:x} t fat_read\t[fat]")
    capture.add_chunk(
        site(1, first + 0x1A, "vfs_read+0x1a"), site(1, first + 0x500000, "vfs_read+0x500000"),
        site(1, second + 0xFFFFFF, "fat_read"), Event(1, SITE, [second + 0x1000010]),
        Event(1, SITE, [0], kernel=[Frame(first + 0xFFFFFF, "vfs_read"),
                                    Frame(second, "fat_read", 0)]))
    return capture.ended()


@case("valid/")
def samples() -> Case:
    """3.3: a sample's place is its `ip`, in the kernel or not as `cpumode` says."""
    sample = schema(0, "page-faults", field("ip", pointer=True), field("cpumode"),
                    field("addr", pointer=True), field("period"), field("weight"),
                    field("data_src"), tracepoint=False, address_field=2)
    capture = Capture(sample)
    capture.add_symbols("1000 T low_kernel", "2000 T _etext")
    capture.add_chunk(
        Event(1, sample, [0x1010, 1, 0x7F00, 1, 30, 0x68100142], callsite="low_kernel+0x10"),
        Event(2, sample, [0x1010, 2, 0, 1, 0, 0], callsite="0x1010", user=[Frame(0x1010)]))
    return capture.ended()
