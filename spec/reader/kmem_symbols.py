"""From address to symbol: section 8."""

import bisect
import functools
import re
from typing import NamedTuple

from kmem_capture import Capture
from kmem_chunks import Event
from kmem_description import Symbol
from kmem_elf import Elf
from kmem_history import History, Mapping


def hex_or_none(address: int | None) -> str | None:
    return None if address is None else hex(address)


def is_stand_in(address: int) -> bool:
    return address >> 48 == 0x7ffe


class Place(NamedTuple):
    address: int | None  # None for a stand-in.
    symbol: Symbol | None = None
    offset: int | None = None

    def text(self) -> str | None:
        if self.symbol is None:
            return hex_or_none(self.address)
        return self.symbol.name + ("" if self.offset is None else f"+{self.offset:#x}")


class KernelSymbols:
    ASSEMBLER_MARK = re.compile(r"\$|\.L")
    END_MARK = re.compile(r"_etext|_einittext|_edata|_end|__init_end|__bss_stop|_\w*_text_end"
                          r"|__init_scratch_end|__per_cpu_end|__end_rodata\w*")
    MAX_CODE_OFFSET = 256 * 1024

    def __init__(self, symbols: list[Symbol], history: History) -> None:
        self.history = history
        # Among aliases, a walk downwards meets the preferred one first and an end mark last.
        self.symbols = sorted((symbol for symbol in reversed(symbols)
                               if not self.ASSEMBLER_MARK.match(symbol.name)),
                              key=lambda symbol: (symbol.address,
                                                  not self.ends(symbol)))
        self.addresses = [symbol.address for symbol in self.symbols]
        self.cache: dict[tuple[int, bool, int], Place] = {}

    def ends(self, symbol: Symbol) -> bool:
        return symbol.type in "Aa" or self.END_MARK.fullmatch(symbol.name) is not None

    def place(self, address: int, time: int, is_return: bool = False) -> Place:
        key = address, is_return, bisect.bisect_right(self.history.modules.times, time)
        if key not in self.cache:
            self.cache[key] = self._place(address, time, is_return)
        return self.cache[key]

    def _place(self, address: int, time: int, is_return: bool) -> Place:
        if is_stand_in(address):
            offset = address & 0xffffff
            symbol = self._holder(address - offset, time)
            exact = symbol is not None and symbol.address == address - offset
            return Place(None, symbol if exact else None, None if offset == 0xffffff else offset)
        symbol = self._holder(address - is_return, time)
        if symbol is None or self.ends(symbol) or (
                symbol.type in "tTwW" and address - symbol.address >= self.MAX_CODE_OFFSET):
            return Place(address)
        return Place(address, symbol, address - symbol.address)

    def _holder(self, address: int, time: int) -> Symbol | None:
        loaded = self.history.modules.at(time) or {}
        above = bisect.bisect_right(self.addresses, address)
        # Outside a module, a lower symbol must not inherit the place of one that was unloaded.
        floor = next((span.start for span in loaded.values() if address in span),
                     self.addresses[above - 1] if above else 0)
        for index in reversed(range(bisect.bisect_left(self.addresses, floor), above)):
            symbol = self.symbols[index]
            if symbol.module is None or symbol.module not in self.history.ever_loaded:
                return symbol
            then = (self.history.modules.at(symbol.time) or {}).get(symbol.module)
            if then and (span := loaded.get(symbol.module)) and span.start == then.start:
                return symbol
        return None


def kernel_object_symbols(capture: Capture) -> list[Symbol]:
    anchor = capture.facts.get("target", {}).get("text_anchor")
    for elf in capture.elf_files("kind", "kernel") if anchor else ():
        for start, _, name in elf.symbols:
            if name == anchor["symbol"]:
                slide = int(anchor["address"], 16) - start
                places = [(value, name) for value, _, name in elf.symbols]
                # An end mark after each symbol with a size keeps the padding unnamed.
                places += [(value + size, "_end") for value, size, _ in elf.symbols if size]
                return [Symbol(value + slide, "T", name, None, 0) for value, name in places]
    return []


class UserSymbols:
    def __init__(self, capture: Capture, history: History) -> None:
        self.history = history
        self.elf_files = functools.cache(lambda object_id: capture.elf_files("id", object_id))
        self.place_in = functools.cache(self._place_in)

    def place(self, address: int, event: Event, is_return: bool = False) -> Place:
        for mapping in self.history.mappings[event.task.pid].at(event.time) or ():
            if 0 <= address - is_return - mapping.start < mapping.length:
                return self.place_in(mapping, address, is_return)
        return Place(address)

    def _place_in(self, mapping: Mapping, address: int, is_return: bool) -> Place:
        for elf in self.elf_files(mapping.object_id):
            if (bias := bias_of(mapping, elf)) is not None:
                for value, size, name in elf.symbols:
                    if 0 <= address - is_return - bias - value < size:
                        symbol = Symbol(value + bias, "T", name, None, 0)
                        return Place(address, symbol, address - symbol.address)
        return Place(address)


def bias_of(mapping: Mapping, elf: Elf) -> int | None:
    for segment in elf.segments:
        if mapping.path == "[vdso]":
            return mapping.start - segment.address
        if segment.executable and -segment.size < segment.offset - mapping.offset < mapping.length:
            return mapping.start - mapping.offset + segment.offset - segment.address
    return None
