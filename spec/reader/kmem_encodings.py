"""Varints, strings and JSON: section 2 of ../FORMAT.md."""

import json
import re
from typing import Any

Json = dict[str, Any]

MASK = 2**64 - 1
UNKNOWN_CPU = 2**32 - 1


class Damaged(Exception):
    """No part of this member may be used."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Damaged(fault)


def signed(value: int) -> int:
    return value - 2**64 if value >> 63 else value


def text(data: bytes) -> str:
    return re.sub("[\udc80-\udcff]", "\ufffd", data.decode(errors="surrogateescape"))


class Cursor:
    """Reads the encodings of section 2. It is true while bytes are left."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def __bool__(self) -> bool:
        return self.at < len(self.data)

    def byte(self) -> int:
        if self.at >= len(self.data):
            raise Damaged("it ends inside a value")
        self.at += 1
        return self.data[self.at - 1]

    def varint(self) -> int:
        if self.at < len(self.data) and (byte := self.data[self.at]) < 0x80:  # Most are this short.
            self.at += 1
            return byte
        value = shift = 0
        while (byte := self.byte()) & 0x80:
            value |= (byte & 0x7f) << shift
            shift += 7
            require(shift < 70, "a varint has over 10 bytes")
        value |= byte << shift
        require(value <= MASK, "a varint has over 64 bits")
        return value

    def delta(self, base: int) -> int:
        value = self.varint()
        return (base + ((value >> 1) ^ -(value & 1))) & MASK

    def string(self) -> bytes:
        length = self.varint()
        self.at += length
        require(self.at <= len(self.data), "it ends inside a string")
        return self.data[self.at - length:self.at]

    def task_id(self, base: int = 0) -> int:
        value = signed(self.delta(base))
        require(-2**31 <= value < 2**31, "a process or thread id has over 32 bits")
        return value

    def cpu(self, highest: int = UNKNOWN_CPU) -> int | None:
        value = self.varint()
        require(value <= highest or value == UNKNOWN_CPU, "a CPU number is too high")
        return None if value == UNKNOWN_CPU else value


def checked(value: Any, rule: Any, name: str = "the content") -> Any:
    """Returns the value without its null and unknown keys, if it keeps to the rule.

    A dict stands for an object, whose keys are required if they end in "!", and a list for an
    array. A range or a set holds the values allowed, and a pattern must match a whole string.
    """
    fault = f"{name} is absent, or has the wrong type or range"
    if isinstance(rule, dict):
        require(isinstance(value, dict), fault)
        known = {}
        for marked, inner in rule.items():
            key = marked.removesuffix("!")
            if key != marked or value.get(key) is not None:
                known[key] = checked(value.get(key), inner, key)
        return known
    if isinstance(rule, list):
        require(isinstance(value, list), fault)
        return [checked(element, rule[0], name) for element in value]
    if isinstance(rule, re.Pattern):
        require(isinstance(value, str) and rule.fullmatch(value), fault)
    elif isinstance(rule, type):
        require(type(value) is rule, fault)
    else:
        kind = type(next(iter(rule)))
        require(type(value) is kind and value in rule, fault)
    return value


def parse_json(content: bytes) -> Any:
    outside_strings = re.sub(rb'"(?:[^"\\]++|\\.)*+"?', b"", content)
    require(outside_strings.count(b",") <= 2**20, "its JSON has too many commas")
    depth = 0
    for bracket in re.finditer(rb"[][{}]", outside_strings):
        depth += 1 if bracket[0] in b"[{" else -1
        require(depth <= 32, "its JSON is nested too deeply")
    try:
        return json.loads(content.decode(),
                          parse_constant=lambda word: require(False, f"{word} is not JSON"))
    except ValueError as error:
        raise Damaged(f"it is not JSON: {error}") from error
