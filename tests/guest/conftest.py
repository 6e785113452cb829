"""Tests that boot real kernels under QEMU. guest_lab.py says how to write one."""

import sys

import pytest

from guest_lab import ROOT, Lab

sys.path.append(str(ROOT / "tests" / "e2e"))  # For oracle.py and support.py.


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory)
