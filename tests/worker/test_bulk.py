"""The largest of the files with which a step has filled its worker's disk."""

import time
from unittest import mock

import pytest

from farm.core import limits
from farm.core.disk import room_in
from farm.worker.checkouts.unsaved import Unsaved
from tests.support.disks import fill, small_disk


@pytest.fixture
def unsaved(tmp_path):
    with small_disk(tmp_path / "disk", 30) as disk:
        (disk / "unsaved/work").mkdir(parents=True)
        (disk / "unsaved/work/notes").write_text("mine")
        yield Unsaved(disk / "unsaved")


def left_after(minutes, unsaved):
    with mock.patch("time.time", return_value=time.time() + 60 * minutes):
        unsaved.tidy()
    return {it.name for it in (unsaved.root / "work").iterdir()}


def test_they_go_in_minutes_as_far_as_the_disk_needs_it(unsaved):
    work = unsaved.root / "work"
    for name, megabytes in (("wanted", 13), ("small", 2)):
        (work / name).write_bytes(bytes(megabytes * 2**20))
    assert not unsaved.give_notice_to_bulk(work)
    (work / "large").write_bytes(bytes(8 * 2**20))
    fill(work)
    assert not unsaved.give_notice_to_bulk(unsaved.root.parent)  # as for a person's own checkout
    assert f"in {work} will be removed after" in unsaved.give_notice_to_bulk(work)

    assert left_after(9, unsaved) == {"notes", "wanted", "large", "filler", "small"}
    (work / "wanted").rename(work / "kept")
    assert left_after(11, unsaved) == {"notes", "kept", "filler", "small"}
    assert (room_in(work).is_short, unsaved.bulks) == (False, [])


def test_a_crowd_of_small_files_goes_as_one(unsaved, monkeypatch):
    monkeypatch.setattr(limits, "BULK_ENTRIES", 50)
    (crowd := unsaved.root / "work/crowd").mkdir()
    for number in range(57):
        (crowd / str(number)).write_bytes(bytes(2**19))
    assert unsaved.give_notice_to_bulk(crowd.parent)
    assert left_after(11, unsaved) == {"notes"}


def test_they_stay_where_their_going_would_not_help_or_is_not_needed(unsaved):
    (large := unsaved.root / "work/large").write_bytes(bytes(2 * 2**20))
    filler = fill(unsaved.root.parent)
    assert not unsaved.give_notice_to_bulk(large.parent)
    filler.unlink()
    large.write_bytes(bytes(20 * 2**20))
    filler = fill(unsaved.root.parent)
    assert unsaved.give_notice_to_bulk(large.parent)
    filler.unlink()
    assert left_after(11, unsaved) == {"notes", "large"}
