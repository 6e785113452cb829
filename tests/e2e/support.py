"""What the command tests share: the programs, the corpus, and ways to take a capture apart."""

import functools
import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
import zstandard

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("KMEM_BIN_DIR", ROOT / "build/native/bin"))
ARCHIVE = BIN / "kmem-archive"
REPORT = BIN / "kmem-report"
WORKLOADS = ROOT / "tests/lab/workloads"

SHARED = ROOT.parent / "shared"
CORPUS = SHARED / "corpus"
PUBLIC = SHARED / "public"
CORPUS_NAMES = sorted(path.parent.name for path in CORPUS.glob("*/perf.data.zst"))
SANITIZED = os.environ.get("KMEM_SANITIZED") == "1"

needs_shared = pytest.mark.skipif(not CORPUS.is_dir(), reason="../shared is not there")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="tracing needs root")

os.environ["DEBUGINFOD_URLS"] = ""


def run(*command, status=0, timeout=300, **options):
    """Runs a command, and checks its exit status unless that is None. Output is text."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("stdout", subprocess.PIPE)
    options.setdefault("stderr", subprocess.PIPE)
    if options.setdefault("text", True):
        options.setdefault("errors", "surrogateescape")
    done = subprocess.run([str(word) for word in command], timeout=timeout, **options)
    assert status is None or done.returncode == status, (command, done.returncode, done.stderr)
    return done


def archive(*arguments, **options):
    return run(ARCHIVE, *arguments, **options)


def report(*arguments, **options):
    return run(REPORT, *arguments, **options)


def report_json(*arguments, **options):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(report(*arguments, "--json", **options).stdout, parse_constant=refuse)


def script_events(*arguments, **options):
    lines = report("script", *arguments, "--json", **options).stdout.split("\n")
    return [json.loads(line) for line in lines if line]


def notice_kinds(document):
    return [notice["kind"] for notice in document["notices"]]


def unzstd(data):
    return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()


def zstd(data):
    """A frame as a capture's members need it."""
    return zstandard.ZstdCompressor(write_checksum=True).compress(data)


def read_shared(path):
    """The bytes of a shared file, which may be stored as PATH.zst."""
    return path.read_bytes() if path.exists() else unzstd(Path(f"{path}.zst").read_bytes())


@functools.lru_cache(maxsize=None)
def corpus_facts(name):
    return json.loads((CORPUS / name / "facts.json").read_text())


def read_members(path):
    """A capture's members as a dict from name to stored bytes, in file order."""
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def write_members(path, members):
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for name, stored in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(stored)
            tar.addfile(header, io.BytesIO(stored))
    return path
