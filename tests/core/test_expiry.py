import time
from unittest import mock

from farm.core.disk import Room
from farm.core.expiry import notices_in, tidy_home
from farm.tasks.report_sender import Spool
from farm.worker.checkouts.unsaved import Unsaved

WORK = ("opened/run", "saved/run", "workers/w1/unsaved/run-token")


def after(days):
    return mock.patch("time.time", return_value=time.time() + days * 86_400)


def make(home, *places):
    for place in places:
        (home / place / "in").mkdir(parents=True)
        (home / place / "in/file").write_text("mine")


def test_work_goes_only_a_week_after_its_notice_however_old_it_is_and_a_change_keeps_it(tmp_path):
    make(tmp_path, *WORK, "conversations/run", "directories/here/run")
    with after(29):
        tidy_home(tmp_path, 30, 90)
    assert (tmp_path / "conversations/run").exists()
    with after(89):
        tidy_home(tmp_path, 30, 90)
    assert (notices_in(tmp_path), (tmp_path / "conversations/run").exists()) == ([], False)

    for days in (1000, 1006):
        with after(days):
            tidy_home(tmp_path, 30, 90)
    assert sorted(it.partition(" will be removed after ")[0] for it in notices_in(tmp_path)) == [
        str(tmp_path / it) for it in WORK
    ]
    assert not (tmp_path / "directories/here/run").exists()
    file, notice = tmp_path / "opened/run/in/file", tmp_path / "opened/run.expires"
    while file.stat().st_ctime <= notice.stat().st_ctime:  # the clock of files is coarse
        file.write_text("changed")
    with after(1008):
        tidy_home(tmp_path, 30, 90)

    assert [(tmp_path / it).exists() for it in WORK] == [True, False, False]
    assert list(tmp_path.rglob("*.expires")) == []


def test_unsaved_files_get_a_days_notice_once_the_disk_is_short(tmp_path):
    make(tmp_path, WORK[2])
    unsaved = Unsaved((tmp_path / WORK[2]).parent)
    unsaved.tidy()
    assert notices_in(tmp_path) == []
    with mock.patch("farm.worker.checkouts.unsaved.room_in", return_value=Room(0, 10**9)):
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
