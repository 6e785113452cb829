"""From address to symbol: section 8."""

import bisect
import functools
import re
from collections import defaultdict
from typing import NamedTuple

from kmem_description import Listing, Symbol
from kmem_encodings import MASK
from kmem_history import History, Mapping, Module
from kmem_objects import ASSEMBLER_MARKS, Binary, binaries, matches
from kmem_recording import Recording

END_MARK = re.compile(r"_etext|_einittext|_edata|_end|__bss_stop|__init_end|__init_scratch_end"
                      r"|__per_cpu_end|_.*_text_end|__end_rodata.*")
MAX_CODE_OFFSET = 256 * 1024
STAND_IN_OFFSET = 0xffffff  # The mask, and the value that means unknown.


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


def place_at(address: int, symbol: Symbol | None) -> Place:
    return Place(address, symbol, address - symbol.address) if symbol else Place(address)


def marks_an_end(symbol: Symbol) -> bool:
    return symbol.type in "Aa" or END_MARK.fullmatch(symbol.name) is not None


def same_load(one: Module | None, other: Module | None) -> bool:
    return (one is not None and other is not None and one.span.start == other.span.start
            and len({one.object_id, other.object_id} - {""}) < 2)


class ListedSymbols:
    """One listing, with the rules of section 8.2 on which of its symbols count."""

    def __init__(self, listing: Listing, history: History) -> None:
        # Among aliases, the preferred one sorts last and an end mark first.
        self.symbols = sorted((symbol for symbol in reversed(listing.symbols)
                               if symbol.address and not symbol.name.startswith(ASSEMBLER_MARKS)),
                              key=lambda symbol: (symbol.address, not marks_an_end(symbol)))
        self.listed = sorted(listing.symbols, key=lambda symbol: symbol.address)
        code = defaultdict(list)
        for symbol in listing.symbols:
            if symbol.type in "tT":
                code[symbol.module].append(symbol.address)
        # This listing's load of each module that has loads; None if that was in another boot.
        self.loads: dict[str, Module | None] = {}
        for name in {symbol.module for symbol in listing.symbols if symbol.module}:
            if load := history.nearest_load(name, listing.time or MASK):
                fits = listing.time or min(code[name], default=load.span.start) in load.span
                self.loads[name] = load if fits else None

    def nearest(self, address: int, loaded: dict[str, Module]) -> Symbol | None:
        above = bisect.bisect_right(self.symbols, address, key=lambda symbol: symbol.address)
        if above == 0:
            return None
        symbol = self.symbols[above - 1]
        if marks_an_end(symbol) or address - symbol.address >= MAX_CODE_OFFSET:
            return None
        if any(address in module.span and symbol.address < module.span.start
               for module in loaded.values()):
            return None
        if symbol.module is None:
            return symbol
        module = loaded.get(symbol.module)
        if symbol.module in self.loads and not same_load(module, self.loads[symbol.module]):
            return None
        above = bisect.bisect_right(self.listed, address, key=lambda symbol: symbol.address)
        followed = any(after.module == symbol.module
                       and after.address - symbol.address <= MAX_CODE_OFFSET
                       for after in self.listed[above:above + 1])
        inside = module is not None and address in module.span
        return symbol if followed or inside or address >> 12 == symbol.address >> 12 else None


class Symbols:
    """Names code addresses. A return address is looked up at the byte before it."""

    def __init__(self, recording: Recording, history: History) -> None:
        self.history = history
        self.listings = [ListedSymbols(listing, self.history) for listing in recording.listings]
        self.binaries = binaries(recording.objects)
        self.kernel_object = kernel_object(recording, self.binaries)
        self._kernel_symbol = functools.cache(self._find_kernel_symbol)
        self._user_symbol = functools.cache(self._find_user_symbol)

    def kernel_place(self, address: int, time: int, is_return: bool = False) -> Place:
        era = self.history.modules.era(time)
        if not is_stand_in(address):
            return place_at(address, self._kernel_symbol(address - is_return, era))
        offset = address & STAND_IN_OFFSET
        symbol = self._kernel_symbol(address - offset, era)
        return Place(None, symbol if symbol and symbol.address == address - offset else None,
                     None if offset == STAND_IN_OFFSET else offset)

    def user_place(self, address: int, pid: int, time: int, is_return: bool = False) -> Place:
        for mapping in self.history.mappings[pid].at(time) or ():
            if 0 <= address - is_return - mapping.start < mapping.length:
                return place_at(address, self._user_symbol(address - is_return, mapping))
        return Place(address)

    def _find_kernel_symbol(self, address: int, era: int) -> Symbol | None:
        loaded = self.history.modules.values[era] or {}
        listed = [symbol for listing in self.listings
                  if (symbol := listing.nearest(address, loaded))]
        if listed:
            return max(listed, key=lambda symbol: symbol.address)
        for module in loaded.values():
            if address in module.span:
                binary = self.binaries.get(module.object_id)
                return binary.in_module(address, module.span.start) if binary else None
        if self.kernel_object:
            kernel, slide = self.kernel_object
            return kernel.at_bias(address, slide)
        return None

    def _find_user_symbol(self, address: int, mapping: Mapping) -> Symbol | None:
        binary = self.binaries.get(mapping.object_id)
        if binary is None or (bias := binary.bias_of(mapping, address)) is None:
            return None
        return binary.at_bias(address, bias)


def kernel_object(recording: Recording, by_id: dict[str, Binary]) -> tuple[Binary, int] | None:
    """The kernel's binary and its KASLR slide, if it is to give names."""
    target = recording.facts.get("target", {})
    anchor = target.get("text_anchor")
    if anchor is None or any(symbol.module is None
                             for listing in recording.listings for symbol in listing.symbols):
        return None
    ran = target.get("kernel_build_id")
    for about, _ in recording.objects:
        if about["kind"] == "kernel" and about["id"] in by_id and (
                not ran or matches(about["id"], ran) or matches(ran, about["id"])):
            for symbol in by_id[about["id"]].symbols:
                if symbol.name == anchor["symbol"]:
                    return by_id[about["id"]], int(anchor["address"], 16) - symbol.value
    return None
