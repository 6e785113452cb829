import functools

import pytest

from support import CORPUS, WORKLOADS, archive, run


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
