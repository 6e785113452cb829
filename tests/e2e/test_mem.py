"""mem, against a program with known faults and against perf's reading of real load samples."""

import collections
import json
import shutil
import struct

import pytest

from support import CORPUS, PUBLIC, needs_shared, notice_kinds, read_shared, report, report_json

pytestmark = needs_shared
LOADS = PUBLIC / "mem-weight-struct-5.17.data"
DEFAULT_KEYS = "local_weight mem sym dso symbol_daddr dso_daddr snoop tlb locked".split()


def expected_loads():
    return json.loads((PUBLIC / "expected.json").read_text())["files"][LOADS.name]["memory"]


def loads(*options):
    return report_json("mem", f"{LOADS}.zst", *options)


def samples_by(document, key):
    return {row[key]: row["samples"] for row in document["rows"]}


@pytest.fixture(params=["amd64-6.1", "s390x-6.1"])
def faults(request, tmp_path):
    """The arguments that read a recording of faults.c, and each region's address and pages."""
    folder = CORPUS / request.param
    (tmp_path / "in").mkdir()
    shutil.copy(folder / "faults", tmp_path / "in")
    lines = map(str.split, (folder / "faults.txt").read_text().splitlines())
    regions = {name: (int(address, 16), int(pages)) for name, address, pages in lines}
    return ["mem", folder / "faults.data.zst", "--symfs", tmp_path], regions


def test_each_array_has_its_exact_count(faults):
    command, regions = faults
    counts = samples_by(report_json(*command, "--sort", "symbol_daddr"), "symbol_daddr")
    for array in ("data_array", "bss_array", "bss_static_array"):
        assert counts[array] == regions[array][1]
    assert "bss_untouched_array" not in counts


def test_each_fault_has_its_region_offset_and_function(faults):
    command, regions = faults
    rows = report_json(*command, "-s", "daddr,symbol_daddr,offset_daddr,dso_daddr,sym,dso")["rows"]
    for name, (start, pages) in regions.items():
        inside = [row for row in rows
                  if row["daddr"] and 0 <= int(row["daddr"], 16) - start < pages * 4096]
        assert [row["samples"] for row in inside] == [1] * pages
        for row in inside:
            assert (row["sym"], row["dso"]) == ("touch", "/in/faults")
            place = (row["symbol_daddr"], row["offset_daddr"], row["dso_daddr"])
            if name in ("heap", "stack"):
                assert place == (f"[{name}]", None, f"[{name}]")
            else:
                assert place == (name, int(row["daddr"], 16) - start, "/in/faults")


def test_faults_have_no_weight_so_shares_and_chains_are_of_samples(faults):
    command, _ = faults
    document = report_json(*command, "--sort", "symbol_daddr", "-g")
    assert (document["total_weight"], document["percent_of"]) == (0, "samples")
    assert sum(row["percent"] for row in document["rows"]) == pytest.approx(100)
    for row in document["rows"]:
        assert sum(node["self"] for node in row["callers"]) == row["samples"]
        assert all(0 < node["inclusive_percent"] <= 100 for node in row["callers"])
    root = next(row for row in document["rows"] if row["symbol_daddr"] == "bss_array")["callers"][0]
    assert (root["function"], root["inclusive"]) == ("touch", 13)
    assert "nan" not in report(*command, "-g").stdout.split()


def test_without_the_binary_no_variable_is_named():
    document = report_json("mem", CORPUS / "amd64-6.1/faults.data.zst", "-s", "symbol_daddr")
    assert set(samples_by(document, "symbol_daddr")) <= {None, "[heap]", "[stack]", "[anon]"}
    assert any("/in/faults" in notice["message"] for notice in document["notices"])


def test_load_samples_have_perfs_weight_for_each_level():
    document, expected = loads("--sort", "mem"), expected_loads()
    assert (document["samples"], document["total_weight"]) == (14, expected["total_weight"])
    # perf 6.1 names a level twice, as in "L1 or L1 hit".
    levels = {name.split(" or ")[1]: level for name, level in expected["levels"].items()}
    assert {row["mem"]: {"samples": row["samples"], "weight": row["weight"],
                         "percent": round(row["percent"], 2)} for row in document["rows"]} == levels


def test_load_samples_have_perfs_addresses_and_weights():
    rows = loads("--sort", "daddr,local_weight")["rows"]
    assert collections.Counter((row["daddr"], row["local_weight"]) for row in rows) == \
        collections.Counter((each["addr"], each["weight"]) for each in expected_loads()["samples"])


def test_default_keys_give_what_perf_mem_report_prints():
    rows = {row["local_weight"]: row for row in loads()["rows"]}
    assert all(set(row) == {"samples", "weight", "percent", *DEFAULT_KEYS} for row in rows.values())
    assert [rows[240][key] for key in ("mem", "dso_daddr", "snoop", "tlb", "locked")] == [
        "L3 hit", "[anon]", "None", "L2 miss", False]
    assert [rows[92][key] for key in ("tlb", "locked")] == ["L1 or L2 hit", True]
    assert rows[92]["dso"].endswith("/borglet") and rows[92]["dso_daddr"].endswith("/borglet")
    assert (rows[249]["sym"], rows[249]["dso"]) == ("0xffffffffa423a4fe", "[kernel]")


def test_type_chooses_all_or_none_of_the_loads():
    assert loads("-t", "load")["samples"] == 14
    stores = loads("-t", "store", "-g")
    assert (stores["samples"], stores["total_weight"], stores["rows"]) == (0, 0, [])
    assert "no_samples" in notice_kinds(stores)


def test_a_side_record_with_an_unknown_id_changes_no_total(tmp_path):
    data = bytearray(read_shared(LOADS))
    at = struct.unpack_from("<Q", data, 40)[0]  # The header's data.offset.
    mmap2 = 10
    while (record := struct.unpack_from("<IHH", data, at))[0] != mmap2:
        at += record[2]
    # This file's records end with pid and tid, time, id and CPU.
    struct.pack_into("<Q", data, at + record[2] - 16, 0xdeadbeef)
    (tmp_path / "odd.data").write_bytes(data)
    document = report_json("mem", tmp_path / "odd.data")
    assert (document["samples"], document["total_weight"]) == (14, 1725)


@pytest.mark.parametrize("option", ["--sort=colour", "--type=fetch"])
def test_wrong_usage_names_the_word(option):
    assert option.split("=")[1] in report("mem", f"{LOADS}.zst", option, status=2).stderr
