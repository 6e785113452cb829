"""The same kernel log as loggers, terminals and mailers pass it on.

Each form takes the text of `dmesg` and a random generator, and gives text.
"""

import json
import quopri
import re
import textwrap

DATE = "Feb  9 11:55:27"


def messages(dmesg):
    """(microseconds, lines): the lines of one printk have one stamp."""
    found = []
    for seconds, fraction, text in re.findall(r"^\[ *(\d+)\.(\d{6})\] (.*)$", dmesg, re.M):
        time = int(seconds + fraction)
        if found and found[-1][0] == time and re.match(r" \w+:\d", text):
            found[-1][1].append(text)
        else:
            found.append((time, [text]))
    return found


def stamp(time):
    return f"{time // 10**6:5}.{time % 10**6:06}"


def prefixed(pattern, joint=None):
    """With a `joint`, only the first line of a printk has the prefix."""
    def form(dmesg, _random=None):
        text = ""
        for number, (time, lines) in enumerate(messages(dmesg)):
            prefix = pattern.format(s=stamp(time), us=time, n=number)
            text += prefix + (joint or "\n" + prefix).join(lines) + "\n"
        return text
    return form


def journal_json(dmesg, _random):
    return "".join(json.dumps({"__CURSOR": "s=1", "_TRANSPORT": "kernel",
                               "MESSAGE": "\n".join(lines),
                               "_SOURCE_MONOTONIC_TIMESTAMP": str(time)}) + "\n"
                   for time, lines in messages(dmesg))


def word_wrapped(dmesg, random):
    width = random.randrange(60, 100)
    return "".join(piece + "\n" for line in dmesg.splitlines() for piece in textwrap.wrap(
        line, width, break_long_words=False, break_on_hyphens=False))


def hard_wrapped(dmesg, random):
    width = random.randrange(78, 200)
    return "".join(line[at:at + width] + "\n" for line in dmesg.splitlines()
                   for at in range(0, len(line), width))


def among_other_messages(dmesg, random):
    text = ""
    for line in dmesg.splitlines():
        text += f"{DATE} board kernel: {line}\n" + random.choice([
            "", f"{DATE} board kernel: {line[:14]} usb 1-1: new high-speed USB device number 2\n",
            f"{DATE} board watcher[77]: Killed process 1 (init) total-vm:4kB, anon-rss:4kB\n",
            f"{DATE} board relay[78]: x invoked oom-killer: gfp_mask=0xd0, order=0, oom_adj=0\n"])
    return text


def in_pieces(dmesg, _random):
    """As Linux 4.9 and netconsole give a line that several printks make."""
    return re.sub(r"^(\[.{12}\] )(Node \d+ )(\w+: )(\d+\*.*)$", lambda line: "\n".join(
        line[1] + piece for piece in [line[2], line[3], *re.findall(r"= \w+|\S+", line[4])]),
        dmesg, flags=re.M)


WITH_STAMPS = {
    "dmesg": prefixed("[{s}] ", "\n" + " " * 15),
    "raw": prefixed("<4>[{s}] "),
    "decoded": prefixed("kern  :warn  : [{s}] "),
    "delta": prefixed("[{s} <    0.000012>] "),
    "colour": prefixed("\x1b[32m[{s}] \x1b[0m"),
    "caller": prefixed("[{s}][  T137] "),
    "kmsg": prefixed("4,{n},{us},-,caller=T137;", "\\x0a"),
    "syslog": prefixed(DATE + " board kernel: [{s}] "),
    "rsyslog": prefixed("2025-02-09T11:55:27.123456+01:00 board kernel: [{s}] ", "#012"),
    "rfc5424": prefixed("<4>1 2025-02-09T11:55:27Z board kernel - - - [{s}] ", " "),
    "busybox": prefixed(DATE + " board kern.warn kernel: [{s}] "),
    "monotonic": prefixed("[{s}] board kernel: ", "\n" + " " * 29),
    "grep": prefixed("/var/log/kern.log:" + DATE + " board kernel: [{s}] "),
    "grep -n": prefixed("{n}:[{s}] "),
    "minicom": prefixed("[2025-02-09 11:55:27.123] [{s}] "),
    "relayed": prefixed(DATE + " server qemu[99]: [{s}] "),
    "quoted": prefixed("> > [{s}] "),
    "mediatek": prefixed("<4>[{s}] -(1)[137:hog]"),
    "samsung": prefixed("<4>[{s}]  [1:            hog:  137] "),
    "pixel": prefixed("[{s}] c1    137 "),
    "amlogic": prefixed("[{s}@1] "),
    "journal json": journal_json,
    "serial": lambda dmesg, _: "\0\0board login: " + dmesg.replace("\n", "\r\r\n"),
    "carriage returns": lambda dmesg, _: dmesg.replace("\n", "\r"),
    "one line": lambda dmesg, _: dmesg.replace("\n", " "),
    "pstore": lambda dmesg, _: "Panic#1 Part1\n" + prefixed("<4>[{s}] ")(dmesg),
    "web page": lambda dmesg, _: dmesg.replace("  ", " \xa0"),
    "raw mail": lambda dmesg, _: "Subject: x: page allocation failure: order:4, mode:0x20\n"
                                 "Content-Transfer-Encoding: quoted-printable\n\n"
                                 + quopri.encodestring(dmesg.encode()).decode() + "Thanks\n",
    "forum": lambda dmesg, _: f"[code]{dmesg.rstrip()}[/code]\n",
    "cat -nv": lambda dmesg, _: "".join(
        f"{number:6}\t{line}^M\n" for number, line in enumerate(dmesg.splitlines(), 1)),
    "cut and padded": lambda dmesg, _: dmesg.replace("kB inactive_anon:", "kB inac  \ntive_anon:"),
    "word wrapped": word_wrapped,
    "hard wrapped": hard_wrapped,
    "wrapped syslog": lambda dmesg, random: word_wrapped(
        prefixed(DATE + " a-board-with-a-long-name kernel: [{s}] ")(dmesg), random),
    "wrapped and quoted": lambda dmesg, random: textwrap.indent(word_wrapped(dmesg, random), "> "),
    "among other messages": among_other_messages,
    "in pieces": in_pieces,
}
WITHOUT_STAMPS = {
    "bare": prefixed(""),
    "bare and wrapped": lambda dmesg, random: word_wrapped(prefixed("")(dmesg), random),
    "ctime": prefixed("[Sun Feb  9 11:55:27 2025] "),
    "ctime in Japanese": prefixed("[日  2月  9 11:55:27 2025] "),
    "reltime": prefixed("[  +0.000012] "),
    "iso": prefixed("2025-02-09T11:55:27,123456+01:00 "),
    "journal": prefixed("Feb 09 11:55:27 board kernel: ", "\n" + " " * 30),
    "journal in full": prefixed("Sun 2025-02-09 11:55:27 CET board kernel: "),
    "journal in seconds": prefixed("1739098527.123456 board kernel: "),
    "talos": prefixed("10.0.0.2: kern: warning: [2025-02-09T11:55:27.123456789Z]: "),
    "logcat": prefixed("02-09 11:55:27.123     0     0 W Kernel  : "),
    "brief logcat": prefixed("W/Kernel  (    0): "),
}
FORMS = WITH_STAMPS | WITHOUT_STAMPS
