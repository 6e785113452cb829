"""Reads figures off the HTML page, and spells the views' JSON as a person would see it there."""

import json
import re


def size(count):
    if count is None:
        return "unknown"
    if count < 0:
        return "-" + size(-count)
    if count < 1024:
        return f"{count} B"
    return next(f"{count / 1024**n:.1f} {unit}iB" for n, unit in enumerate("KMGTPE", 1)
                if count / 1024**n < 1023.95)


def clock(time_ns):
    return f"{time_ns // 10**9}.{time_ns % 10**9:09}"


def with_id(name):
    """A selector for the card of that id, which has dots."""
    return f'[id="{name}"]'


def readout(page, card):
    return page.each(f"{card} .readout span")


def readouts_of_parts(page, card, parts):
    """What the card says for a pointer at each of those parts. Real input would take minutes."""
    return page.each(f"{card} {parts}", f"""{{
        e.dispatchEvent(new PointerEvent('pointermove', {{bubbles: true}}));
        const lines = document.querySelectorAll({json.dumps(card + " .readout span")});
        return [...lines].map((line) => line.textContent);
    }}""")


def readouts_of_chart(page, card):
    """What it says of each point, from the first to the last."""
    return page.one(card, """{
        const press = (key) => {
            e.querySelector('.chart').dispatchEvent(new KeyboardEvent('keydown', {key}));
            return [...e.querySelectorAll('.readout span')].map((line) => line.textContent);
        };
        press('End');
        const all = [press('Home')];
        for (let next; (next = press('ArrowRight'))[0] !== all.at(-1)[0];) all.push(next);
        return all;
    }""")


def seconds_of_shapes(page, card, shapes):
    """[from, to] of each, as one reads them off the labels of the time axis."""
    ticks = page.each(f"{card} text.time", "[Number(e.getAttribute('x')), e.textContent]")
    (left, first), (right, last) = [(x, float(re.fullmatch(r"([\d.]+) s", text)[1]))
                                    for x, text in (ticks[0], ticks[-1])]
    edges = page.each(f"{card} svg {shapes}", "[e.getBBox().x, e.getBBox().x + e.getBBox().width]")
    return [[first + (x - left) * (last - first) / (right - left) for x in pair] for pair in edges]
