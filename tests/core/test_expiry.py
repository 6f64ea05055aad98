import os
import shutil
import time
from unittest import mock

from farm.core.disk import Room
from farm.core.expiry import finding_of, follow_notice, notices_in, old_conversations, settle_conversations, tidy_home
from farm.tasks.report_sender import Spool
from farm.worker.checkouts.unsaved import Unsaved, in_the_way

RUN = "0123456789ab"
WORK = (f"opened/{RUN}", f"saved/{RUN}", f"workers/w1/unsaved/{RUN}-token", f"directories/here/{RUN}")


def after(days):
    return mock.patch("time.time", return_value=time.time() + days * 86_400)


def make(home, *places):
    for place in places:
        (home / place / "in").mkdir(parents=True)
        (home / place / "in/file").write_text("mine")


def test_work_goes_only_a_week_after_its_notice_however_old_it_is_and_a_change_keeps_it(tmp_path):
    make(tmp_path, *WORK, f"opened/{RUN}-to-keep", "saved/notes")
    with after(89):
        tidy_home(tmp_path, 90)
    assert notices_in(tmp_path) == []

    for days in (1000, 1006):
        with after(days):
            tidy_home(tmp_path, 90)
    assert sorted(it.partition(" will be removed after ")[0] for it in notices_in(tmp_path)) == [
        str(tmp_path / it) for it in sorted(WORK)
    ]
    file, notice = tmp_path / WORK[0] / "in/file", tmp_path / f"{WORK[0]}.expires"
    while file.stat().st_ctime <= notice.stat().st_ctime:  # the clock of files is coarse
        file.write_text("changed")
    with after(1008):
        tidy_home(tmp_path, 90)

    assert [(tmp_path / it).exists() for it in WORK] == [True, False, False, False]
    assert list(tmp_path.rglob("*.expires")) == []
    assert len(list(tmp_path.rglob("file"))) == 3  # with the two that are not farm's


def test_conversations_stay_while_the_farm_has_their_run_and_then_go_after_one_notice_for_all(tmp_path):
    waiting, back, *_ = runs = [it * 12 for it in "0123"]
    make(tmp_path, *(f"conversations/{it}" for it in (*runs, "notes")))

    def left_after(days, *known):
        with after(days):
            tidy_home(tmp_path, 90)
            for run in old_conversations(tmp_path, 30):
                settle_conversations(tmp_path, run, is_known=run in known)
        return {it.name for it in (tmp_path / "conversations").iterdir()} - {"notes"}

    assert left_after(29) == set(runs)
    assert left_after(1000, waiting) == left_after(1006.9, waiting) == {*runs, *(f"{it}.expires" for it in runs[1:])}
    (notice,) = notices_in(tmp_path)
    assert (f"in {tmp_path}/conversations, will be removed" in notice, finding_of("host", notice).status) == (
        True,
        "ok",
    )
    assert left_after(1015, waiting, back) == {waiting, back}
    assert (tmp_path / "conversations/notes").exists()


def test_a_notice_is_withdrawn_when_a_folder_is_moved_in_and_when_the_clock_is_set_back(tmp_path):
    make(tmp_path, *WORK[:2], "older")
    with after(100):
        tidy_home(tmp_path, 90)
    inner, notice = tmp_path / WORK[0] / "in", tmp_path / f"{WORK[0]}.expires"
    (tmp_path / "older").rename(inner / "older")
    while inner.stat().st_mtime <= notice.stat().st_ctime:
        inner.touch()
    assert (follow_notice(tmp_path / WORK[0]), len(notices_in(tmp_path))) == (True, 1)
    with after(-1):
        tidy_home(tmp_path, 90)
    assert notices_in(tmp_path) == []


def test_a_folder_that_another_process_removes_meanwhile_is_passed_over(tmp_path):
    make(tmp_path, WORK[3])
    scandir = os.scandir

    def too_late(path):
        if str(path).endswith("directories/here"):
            shutil.rmtree(path, ignore_errors=True)
        return scandir(path)

    for look in (notices_in, lambda home: tidy_home(home, 90)):
        with mock.patch("os.scandir", too_late):
            assert not look(tmp_path)
        make(tmp_path, WORK[3])  # which fails unless it had gone


def test_only_the_unsaved_folders_whose_going_would_help_are_in_the_way():
    sizes = {"old": 10, "huge": 60, "new": 20}
    assert in_the_way(sizes, Room(500, 1000)) == in_the_way(sizes, Room()) == set()
    assert in_the_way(sizes, Room(400, 500)) == in_the_way(sizes, Room(50, 1000)) == {"huge"}
    assert in_the_way(sizes, Room(30, 1000)) == {"huge", "new"}
    assert in_the_way(sizes, Room(0, 1000)) == set()  # something else has filled the disk
    assert in_the_way(sizes, Room(0, 1000, lacks_inodes=True)) == set(sizes)


def test_unsaved_files_have_a_days_notice_for_as_long_as_they_keep_the_disk_short(tmp_path):
    make(tmp_path, WORK[2])
    unsaved = Unsaved((tmp_path / WORK[2]).parent)
    short = mock.patch("farm.worker.checkouts.unsaved.room_in", return_value=Room(10**8 - 1, 10**9))
    with short:
        unsaved.tidy()
    assert len(notices_in(tmp_path)) == 1
    unsaved.tidy()
    assert notices_in(tmp_path) == []
    with after(100):
        tidy_home(tmp_path, 90)
    unsaved.tidy()
    assert len(notices_in(tmp_path)) == 1  # the long one stands
    with short:
        for days, stays in ((0, True), (0.9, True), (1.1, False)):
            with after(days):
                unsaved.tidy()
            assert ((tmp_path / WORK[2]).exists(), len(notices_in(tmp_path))) == (stays, stays)


def test_a_log_that_cannot_be_spooled_says_so_and_keeps_its_end(tmp_path):
    spool = Spool(tmp_path / "missing")
    for line in ("first\n", *["x" * 1000] * 2000, "last\n"):
        spool.write(line)
    spool.finish()

    log = spool.read(0, 3) + spool.read(3, spool.size)
    assert log.startswith(f"first\n\n[farm] The worker cannot keep this log in {tmp_path}/missing: No such".encode())
    assert (log.endswith(b"xlast\n"), b"bytes are left out here" in log, len(log)) == (True, True, spool.size)
