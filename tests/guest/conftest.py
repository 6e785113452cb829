"""Tests that boot real kernels under QEMU. guest_lab.py says how to write one."""

import pytest

from guest_lab import Lab


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory)
