import functools
import os

import pytest

from html_fixtures import chromium, firefox, visit, wide_capture  # noqa: F401
from made_capture import MadeCapture, Program
from support import CORPUS, WORKLOADS, archive, run

# These tests record the machine that runs them, whose kernel is not theirs to patch.
os.environ["KMEM_NO_PROBES"] = "1"


@pytest.fixture(scope="session")
def corpus_capture(tmp_path_factory):
    """corpus_capture(NAME[, FILE]) imports a corpus recording with its kallsyms, once."""

    @functools.lru_cache(maxsize=None)
    def imported(name, recording="perf.data"):
        folder = CORPUS / name
        if not folder.is_dir():
            pytest.skip("../shared is not there")
        capture = tmp_path_factory.mktemp("corpus") / f"{name}.kmem"
        archive("import", folder / f"{recording}.zst", "-o", capture,
                "--kallsyms", folder / "kallsyms.zst")
        return capture

    return imported


@pytest.fixture(scope="session")
def workload(tmp_path_factory):
    """workload(NAME) builds one of the lab's workloads for this machine, once."""

    @functools.lru_cache(maxsize=None)
    def built(name):
        program = tmp_path_factory.mktemp("workload") / name
        run("cc", "-O1", "-g", "-fno-omit-frame-pointer", "-pthread", "-o", program,
            WORKLOADS / f"{name}.c")
        return program

    return built


@pytest.fixture(scope="session")
def tiny_program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def small_capture(tiny_program, tmp_path):
    """A capture with every kind of member, in the test's own folder."""
    return MadeCapture(tiny_program).save(tmp_path / "small.kmem")
