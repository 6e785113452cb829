"""Rotated recordings that outlive their first segments, and the service that makes one."""

import re

import pytest

from guest_lab import Machine, build_module
from support import ROOT, report, report_json

RUN = "/sys/module/kmem_lost/parameters/run"
ROUND_OBJECTS = 1024
OBJECT_BYTES = 1024


@pytest.fixture(scope="module")
def module(lab, tmp_path_factory):
    lab.program("amd64")
    return build_module(tmp_path_factory.mktemp("lost"), "kmem_lost")


@pytest.fixture(scope="module", params=["", "--carry 16384", "--sample 64"],
                ids=["whole", "thinned", "sampled"])
def exhausted(lab, module, request):
    """The leak ends when the OOM killer takes the ballast, and the recording goes on."""
    return lab.run(Machine("amd64"), {"leak": f"""insmod /in/kmem_lost.ko
        echo -1000 >/proc/self/oom_score_adj
        (echo 1000 >/proc/self/oom_score_adj; exec dd if=/dev/zero bs=60M count=1) | sleep 9999 &
        sleep 3
        kmem-archive record -q -a -g {request.param} --objects none --rotate 900K --keep 3 \\
            -o long.kmem -- sh -c 'rounds=0
                until grep -q "oom_kill [1-9]" /proc/vmstat; do
                    echo lost_callback {ROUND_OBJECTS} >{RUN}; rounds=$((rounds + 1))
                    usleep 700000
                done
                echo $rounds >rounds
                last=$(ls long.* | tail -n 1)
                until [ $(ls long.* | grep -A 9 $last | wc -l) -gt 4 ]; do
                    usleep 400000
                done'
        kill $!"""}, put=[module], options=["--memory", "320", "--timeout", "1200"])


def segments(boot):
    boot.output("leak")
    return sorted(boot.out.glob("long.*.kmem"))


def planted_bytes(boot):
    return int((boot.out / "rounds").read_text()) * ROUND_OBJECTS * OBJECT_BYTES


def test_the_last_segments_have_the_whole_leak(exhausted):
    kept = segments(exhausted)
    assert 2 * len(kept) <= int(kept[-1].name.split(".")[1])
    for given in (kept, kept[-3:], kept[-1:]):
        first = max(report_json("leaks", *given)["suspects"], key=lambda row: row["bytes"])
        print(len(given), kept[-1].name, planted_bytes(exhausted), first["bytes"])
        assert (first["function"], first["module"]) == ("lost_callback", "kmem_lost")
        assert first["bytes"] == pytest.approx(planted_bytes(exhausted), rel=0.1)


def test_the_incident_is_kept_and_names_its_owner(exhausted):
    incidents = report_json("oom", *segments(exhausted))["incidents"]
    (kill,) = [incident for incident in incidents if incident["kind"] == "oom_kill"]
    first = kill["suspects"][0]
    assert (kill["victim"]["comm"], first["function"], first["verdict"]) == (
        "dd", "lost_callback", "growing")
    assert first["bytes"] == pytest.approx(planted_bytes(exhausted), rel=0.1)


def service_command():
    """The unit's own command, as the shell would run it."""
    unit = (ROOT / "packaging/kmem-archive.service").read_text()
    settings = [f"{name}='{value}'"
                for name, value in re.findall(r'Environment="(\w+)=(.*)"', unit)]
    return "\n".join(settings), re.search(r"ExecStart=(.*)", unit)[1]


def test_the_service_survives_restarts_within_its_budget(lab, module):
    settings, command = service_command()
    boot = lab.run(Machine("amd64"), {"service": f"""insmod /in/kmem_lost.ko
        STATE_DIRECTORY=$PWD; {settings}
        for count in 1 2 3 4 5; do
            {command} &
            until ls -l /proc/$!/fd | grep -q recording.0000; do sleep 1; done; sleep 5
            echo lost_area $count >{RUN}; sleep 4
            if [ $count = 4 ]; then kill -KILL $!; wait $! || true; else kill $!; wait $!; fi
        done"""}, put=[module])
    boot.output("service")
    areas = {}
    for segment in boot.out.glob("recording.*"):
        rows = report_json("stat", segment, "--vmalloc", "--by", "function", "--callsite",
                           "lost_area", status=None)["rows"]
        areas[rows[0]["hits"]] = segment
    assert sorted(areas) == [3, 4, 5]
    assert areas[5].name == "recording.0000.kmem"
    report("verify", areas[3])
