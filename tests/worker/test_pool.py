import time
from unittest import mock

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
