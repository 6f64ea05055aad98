import time
from unittest import mock

from farm.core.disk import Room
from farm.core.expiry import notices_in
from farm.worker.checkouts.pool import CheckoutPool, own_directory


def test_a_checkout_that_nobody_came_back_for_is_set_aside_after_the_retention_of_failed_work(tmp_path):
    with own_directory(tmp_path, "w1", None) as root:
        pool = CheckoutPool(root, None)
        with pool.of_run("0" * 12) as left:
            left.make()
            (left.directory / "file").write_text("mine")
        with pool.copy_for("2" * 12, "step") as copy:
            copy.make()
            (copy.directory / "file").write_text("lost attempt's")
            copy.note_writer("step", "token")
            copy.note_unsaved(True)
        with pool.of_run("1" * 12) as in_use:
            in_use.make()
            for days, stays in ((89, True), (91, False)):
                with mock.patch("time.time", return_value=time.time() + days * 86_400):
                    pool.tidy_now()
                assert [it.directory.exists() for it in (left, copy, in_use)] == [stays, stays, True]

        assert [(it / "file").read_text() for it in pool.only_copies()] == ["mine", "lost attempt's"]
        assert pool.some_held() == ("1" * 12,)


def test_on_a_short_disk_only_checkouts_that_the_farm_can_remake_go_without_a_notice(tmp_path):
    known, unknown, unanswered = runs = [it * 12 for it in "012"]
    with own_directory(tmp_path, "w1", None) as root:
        pool, short = CheckoutPool(root, None), mock.Mock(return_value=Room(10**8 - 1, 10**9))
        for run in runs:
            with pool.of_run(run) as checkout:
                checkout.make()
                (checkout.directory / "file").write_text(run)
        place = "farm.worker.checkouts"
        with mock.patch(f"{place}.pool.room_in", short), mock.patch(f"{place}.unsaved.room_in", short):
            pool.hear({unanswered: True})
            with mock.patch("time.time", return_value=time.time() + 86_400):  # the farm may have forgotten it since
                pool.tidy_now()
                assert pool.asks_after() == runs
                pool.hear({known: True, unknown: False})
                pool.tidy_now()
                assert pool.asks_after() == [unanswered]

        (aside,) = pool.only_copies()
        assert ((aside / "file").read_text(), pool.some_held()) == (unknown, (unanswered,))
        assert [it.startswith(f"{aside} will be removed after") for it in notices_in(tmp_path)] == [True]
