"""What the commands make of cut and damaged files. tests/reader/damage_test.cc has the bulk."""

import json
import random
import tarfile

import pytest

from made_capture import TABLE_VIEWS, VIEWS, MadeCapture, show
from support import archive, notice_kinds, report, report_json, script_events, write_members

ALL_OUTSTANDING = 16 + 32 + 64 + 128


def member(path, word, index=0):
    with tarfile.open(path) as tar:
        return [each for each in tar if word in each.name][index]


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.write_bytes(data)


def damage(path, word, index=0):
    hit = member(path, word, index)
    flip(path, hit.offset_data + hit.size - 2)
    return hit.name


def cut_last_chunk(path):
    path.write_bytes(path.read_bytes()[:member(path, "events", 3).offset_data + 9])


def outstanding(document):
    return document["slab"]["summary"]["bytes_outstanding"]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("cut", [True, False], ids=["cut", "flip"])
def test_every_view_says_what_is_missing_and_exits_with_3(small_capture, view, cut):
    if cut:
        cut_last_chunk(small_capture)
        words = "is cut short, so its closing snapshots and any events after 3.000000800 s"
    elif view == "extract":  # It reads no events.
        words = damage(small_capture, "part") + " is left out"
    else:
        words = damage(small_capture, "events") + " is left out with its 9 events"
    done = show(view, small_capture, status=3)
    assert words in (done.stderr if view.startswith("export") else done.stdout)
    if view in TABLE_VIEWS:
        assert done.stdout.startswith("Warning: ")
        notices = json.loads(show(view, small_capture, "--json", status=3).stdout)["notices"]
        assert any(words in notice["message"] for notice in notices)
        assert words in show(view, small_capture, "--csv", status=3).stderr


@pytest.mark.parametrize("view", VIEWS)
def test_no_view_changes_in_silence_whichever_member_is_damaged(small_capture, view):
    def printed(status):
        options = ["-o", f"out{len(list(small_capture.parent.iterdir()))}"] * (view == "extract")
        done = show(view, small_capture, *options, status=status)
        return done.returncode, done.stdout.split("\n", view == "extract")[-1]

    whole, intact = small_capture.read_bytes(), printed(0)
    with tarfile.open(small_capture) as tar:
        members = tar.getmembers()
    for hit in members[1:]:
        small_capture.write_bytes(whole)
        flip(small_capture, hit.offset_data + random.Random(hit.name).randrange(8, hit.size))
        result = printed(None)
        # Without its binary there is nothing to annotate.
        no_code = view.startswith("annotate") and ("object" in hit.name or "part" in hit.name)
        assert result == intact or result[0] == (1 if no_code else 3), hit.name


def test_annotate_blames_the_damage_when_that_took_its_binary(small_capture):
    name = damage(small_capture, "part")
    assert name in show("annotate work", small_capture, status=1).stderr


@pytest.mark.parametrize("chunk", range(4))
def test_damage_to_a_chunk_costs_that_chunk_alone(small_capture, chunk):
    events = script_events(small_capture)
    damage(small_capture, "events", chunk)
    assert outstanding(report_json("stat", small_capture, status=3)) == (
        ALL_OUTSTANDING - (16 << chunk))
    del events[9 * chunk:9 * chunk + 9]
    assert script_events(small_capture, status=3) == events


def test_damage_to_an_object_costs_its_names_alone(small_capture):
    damage(small_capture, "part", 1)
    events = script_events(small_capture, status=3)
    assert len(events) == 36
    assert [frame["symbol"] for frame in events[0]["stack"]] == ["keep", "churn", None, None]


def test_verify_names_each_of_many_bad_members(small_capture):
    bad = [damage(small_capture, *which) for which in [
        ("layout",), ("symbols",), ("snapshot", 1), ("history",), ("part", 1), ("events", 0),
        ("events", 2)]]
    result = report_json("verify", small_capture, status=3)
    assert sorted(each["member"] for each in result["damage"]) == sorted(bad)
    assert (result["complete"], result["events"]) == (False, 18)
    text = report("verify", small_capture, status=3).stdout
    assert all(name in text for name in bad)


def test_a_cut_inside_the_first_header_is_refused_in_one_line(small_capture):
    small_capture.write_bytes(small_capture.read_bytes()[:300])
    assert "is cut before its first member" in report(small_capture, status=1).stderr


@pytest.mark.parametrize("word", ["kmem.json", "facts", "symbols", "history", "events", "-end"])
def test_add_never_makes_a_damaged_capture_look_whole(small_capture, word):
    damage(small_capture, word)
    archive("add", small_capture, "--page-layout", "64,0,ffffea0000000000", status=3)
    # The mark says nothing of the recording, and is written anew.
    status = 0 if word == "kmem.json" else 3
    assert outstanding(report_json("stat", small_capture, status=status)) == (
        ALL_OUTSTANDING - 16 * (word == "events"))


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_shows_a_loss_and_fails_on_it_only_when_strict(tiny_program, tmp_path, view):
    path = MadeCapture(tiny_program, lost=12).save(tmp_path / "lossy.kmem")
    done = show(view, path)
    assert "12 events were lost on CPU 1 at 1.000000050 s" in (
        done.stderr if view.startswith("export") else done.stdout)
    show(view, path, "--strict", status=3)
    show(view, MadeCapture(tiny_program).save(path), "--strict")


@pytest.fixture
def segments(tiny_program, tmp_path):
    """Segment N has chunk N."""
    return [MadeCapture(tiny_program, [n], id="one", segment=n).save(tmp_path / f"s.{n:04}.kmem")
            for n in range(4)]


def test_segments_in_any_order_are_one_timeline(segments, small_capture):
    assert script_events(*reversed(segments), "--strict") == script_events(small_capture)


def test_a_missing_segment_is_a_loss(segments):
    del segments[1]
    stat = report_json("stat", *segments)
    assert (outstanding(stat), notice_kinds(stat)) == (16 + 64 + 128, ["segment_gap", "lost"])
    assert {row["trust"] for row in report_json("leaks", *segments)["slab"]} == {"low"}
    report("stat", *segments, "--strict", status=3)


def test_a_missing_segment_costs_the_one_before_it_no_names(segments):
    alone = script_events(segments[0])
    assert all(event["comm"] for event in alone)
    assert script_events(segments[0], segments[2])[:len(alone)] == alone


def test_a_cut_segment_between_others_is_a_loss(segments):
    segments[1].write_bytes(segments[1].read_bytes()[:member(segments[1], "events").offset])
    stat = report_json("stat", *segments, status=3)
    assert (outstanding(stat), notice_kinds(stat)) == (16 + 64 + 128, ["cut", "lost"])


@pytest.mark.parametrize("size", [0, 1, 100, 511, 512, 1024, 1600])
def test_a_last_segment_that_was_barely_begun_does_not_hide_the_others(segments, size):
    segments[3].write_bytes(segments[3].read_bytes()[:size])
    stat = report_json("stat", *segments, status=3)
    assert (outstanding(stat), notice_kinds(stat)) == (16 + 32 + 64, ["cut"])
    assert stat["notices"][0]["message"].startswith(f"{segments[3]}: is left out")


def test_a_segment_of_zeros_costs_only_itself(segments):
    segments[3].write_bytes(bytes(4096))
    assert outstanding(report_json("stat", *segments, status=3)) == 16 + 32 + 64


def test_a_stray_file_beside_a_whole_capture_is_no_cut_segment(small_capture, tmp_path):
    (tmp_path / "notes").write_text("nothing")
    assert "by itself" in report("stat", small_capture, tmp_path / "notes", status=1).stderr


@pytest.mark.parametrize("recording, cause", [
    ({"id": "two", "segment": 4}, "is of another recording"),
    ({"id": "one", "segment": 3}, "is the same segment"),
    ({"id": "one"}, "is no segment")])
def test_a_file_that_does_not_belong_is_refused(segments, tiny_program, tmp_path, recording, cause):
    other = MadeCapture(tiny_program, **recording).save(tmp_path / "other.kmem")
    done = report("stat", *segments, other, status=1)
    assert done.stdout == "" and cause in done.stderr and str(other) in done.stderr


def test_segments_that_were_joined_with_cat_are_refused(segments, tmp_path):
    (tmp_path / "all").write_bytes(b"".join(path.read_bytes() for path in segments))
    assert "as a file of its own" in report("stat", tmp_path / "all", status=1).stderr


@pytest.mark.parametrize("mark, cause", [
    ('"version": 2, "requires": []', "version 2"), ('"version": 1, "requires": ["x"]', '"x"')])
def test_a_capture_for_a_newer_reader_is_refused(tiny_program, tmp_path, mark, cause):
    members = MadeCapture(tiny_program).stored()
    members["00000000-kmem.json"] = f'{{"format": "kmem-capture", {mark}}}'.encode()
    message = report(write_members(tmp_path / "new.kmem", members), status=1).stderr
    assert cause in message and "newer release" in message
