"""What `./dev package` made works outside the checkout. Run by `./dev package --check`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ROOT / "build/packages"
SAMPLE = ROOT / "examples/s390x.kmem"
PROGRAMS = ["kmem-archive", "kmem-report"]
QEMU = {"armhf": "arm", "arm64": "aarch64", "amd64": "x86_64", "ppc64el": "ppc64le"}

os.environ["KMEM_NO_PROBES"] = "1"  # This machine's kernel is not ours to patch.


def run(*command, cwd=None, **environment):
    """The output of a command that must succeed."""
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True,
                          env={**os.environ, **environment})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def deb():
    (file,) = PACKAGES.glob("*.deb")
    return file


@pytest.fixture(scope="module")
def from_deb(deb, tmp_path_factory):
    root = tmp_path_factory.mktemp("deb")
    run("dpkg", f"--root={root}", "--force-depends,not-root,bad-path", f"--log={root}/log",
        "--install", deb)
    return root / "usr"


@pytest.fixture(scope="module")
def installed_clone(tmp_path_factory):
    """The prefixes of a whole and of a recorder-only installation. The clone itself is gone."""
    place = tmp_path_factory.mktemp("clone")
    clone = place / "checkout"
    run("git", "clone", ROOT.as_uri(), clone)
    run(clone / "dev", "build")
    run("cmake", "--install", clone / "build/native", "--prefix", place / "whole")

    # Find every library afresh, where pkg-config knows of no others than these.
    known = place / "pkgconfig"
    known.mkdir()
    for library in ["libarchive", "libelf", "libzstd", "zlib"]:
        shutil.copy(run("pkg-config", "--path", library).strip(), known)
    shutil.rmtree(clone / "build")
    run("cmake", "-S", clone, "-B", clone / "build/native", "-GNinja", "-DKMEM_RECORDER_ONLY=ON",
        "-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache",
        f"-DKMEM_WERROR={os.environ.get('CI', 'OFF')}", PKG_CONFIG_LIBDIR=str(known))
    run(clone / "dev", "build")
    run("cmake", "--install", clone / "build/native", "--prefix", place / "recorder")

    shutil.rmtree(clone)
    return place / "whole", place / "recorder"


@pytest.fixture(params=["deb", "clone"])
def prefix(request):
    if request.param == "deb":
        return request.getfixturevalue("from_deb")
    return request.getfixturevalue("installed_clone")[0]


def record_and_report(recorder, reporter, folder):
    if os.geteuid() != 0:
        pytest.skip("recording needs root")
    run(recorder, "record", "--own-only", "--", "ls", "/", cwd=folder)
    callers = json.loads(run(reporter, "stat", "--json", "capture.kmem", cwd=folder))["slab"]
    assert any(re.fullmatch(r"\w+\+0x[0-9a-f]+", row["callsite"]) for row in callers["callers"])


def test_programs_record_and_report(prefix, tmp_path):
    record_and_report(prefix / "bin/kmem-archive", prefix / "bin/kmem-report", tmp_path)


def test_the_readme_has_a_line_that_runs_for_each_command(prefix, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("recording needs root")
    readme = (ROOT / "README.md").read_text()
    block = re.search(r"## Every command.*?```sh\n(.*?)```", readme, re.S)[1]
    assert set(re.findall(r"^(kmem-\w+) (\w+)", block, re.M)) == {
        (program, command) for program in PROGRAMS
        for command in re.findall(r"^  ([a-z]+)  ", run(prefix / "bin" / program, "--help"), re.M)}
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run("sh", "-exc", block, cwd=tmp_path, PATH=f"{prefix / 'bin'}:{os.environ['PATH']}")


def test_the_service_is_installed_and_off(from_deb, deb):
    unit = from_deb / "lib/systemd/system/kmem-archive.service"
    assert "kmem-archive record" in unit.read_text()
    assert ".wants" not in run("dpkg-deb", "--contents", deb)
    assert "postinst" not in run("dpkg-deb", "--info", deb)


def test_report_reads_a_big_endian_capture(prefix, tmp_path):
    info = json.loads(run(prefix / "bin/kmem-report", "info", "--json", SAMPLE, cwd=tmp_path))
    assert (info["target"]["arch"], info["target"]["byte_order"]) == ("s390x", "big")


def test_recorder_alone_needs_neither_capstone_nor_libdw(installed_clone, tmp_path):
    whole, recorder = installed_clone
    assert os.listdir(recorder / "bin") == ["kmem-archive"]
    assert not re.search("libcapstone|libdw", run("ldd", recorder / "bin/kmem-archive"))
    record_and_report(recorder / "bin/kmem-archive", whole / "bin/kmem-report", tmp_path)


def test_deb_names_the_libraries_that_it_needs(deb):
    depends = run("dpkg-deb", "--field", deb, "Depends")
    for library in ["libarchive", "libcapstone", "libdw", "libelf", "libfmt", "libzstd"]:
        assert library in depends


def assert_examples_agree(folder):
    run(folder / "write_capture", cwd=folder)
    assert run(folder / "read_capture", folder / "example.kmem") == "kmem:kmalloc 300\n"


def test_examples_build_with_find_package(from_deb, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "source")
    run("cmake", "-S", tmp_path / "source", "-B", tmp_path, "-GNinja",
        f"-DCMAKE_PREFIX_PATH={from_deb}")
    run("cmake", "--build", tmp_path)
    assert_examples_agree(tmp_path)
    stat = run(from_deb / "bin/kmem-report", "stat", "--json", tmp_path / "example.kmem")
    assert json.loads(stat)["slab"]["summary"]["bytes_allocated"] == 3 * 128


def test_examples_build_with_pkg_config(from_deb, tmp_path):
    (file,) = from_deb.glob("lib/**/kmem.pc")
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "kmem",
                            PKG_CONFIG_PATH=str(file.parent)))
    for name in ["read_capture", "write_capture"]:
        run("c++", "-std=c++20", "-o", tmp_path / name, ROOT / f"examples/{name}.cc", *flags)
    assert_examples_agree(tmp_path)


@pytest.mark.parametrize("program", PROGRAMS)
def test_man_page_is_installed_and_typesets_cleanly(from_deb, program):
    page = from_deb / f"share/man/man1/{program}.1"
    done = subprocess.run(["man", "--warnings", "-l", page], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(program.upper() + "(1)")
    assert (from_deb / "share/bash-completion/completions" / program).is_file()


@pytest.mark.parametrize("tarball", sorted(PACKAGES.glob("*.tar.gz")), ids=lambda path: path.name)
def test_static_tarball_prints_what_the_native_program_does(tarball, from_deb, tmp_path):
    with tarfile.open(tarball) as archive:
        archive.extractall(tmp_path)
    (top,) = tmp_path.iterdir()
    arch = top.name.rsplit("-", 1)[1]
    for program in PROGRAMS:
        assert "statically linked" in run("file", top / "bin" / program)
        assert (top / f"share/man/man1/{program}.1").stat().st_size > 0
    foreign = run(f"qemu-{QEMU.get(arch, arch)}", top / "bin/kmem-report", SAMPLE)
    assert foreign == run(from_deb / "bin/kmem-report", SAMPLE)
