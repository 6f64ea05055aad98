"""The snapshot store, by itself and through its routes."""

import io
import subprocess
import tarfile
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import PurePosixPath

import pytest

from farm.client.api import Api
from farm.client.files.extract import copy_out
from farm.client.files.upload import Upload
from farm.client.http import ApiRefused
from farm.client.submit import read_submission
from farm.core import limits
from farm.core.errors import FarmError, NotLeading
from farm.core.ids import new_run_id
from farm.core.settings import Settings
from farm.git.command import Git, launch_here, lines, make_bare
from farm.git.store import START, NotWhole, Store, unpack
from farm.git.take_snapshot import take as take_snapshot
from tests.support.checkouts import shell
from tests.support.tokens import ask, grant
from tests.support.waiting import wait_for


@pytest.fixture
def take(tmp_path):
    def taken_after(script):
        shell(tmp_path / "files", script)
        make_bare(tmp_path / "private")
        return take_snapshot(Git(tmp_path / "private", tmp_path / "files"))

    return taken_after


def pack_of(taken, *haves):
    pack = tempfile.TemporaryFile()  # noqa: SIM115
    taken.git.pack([taken.id], haves, pack)
    return pack


def pack_without_files(taken):
    pack = tempfile.TemporaryFile()  # noqa: SIM115
    taken.git.run("pack-objects", "--stdout", input=lines([taken.id, taken.state.tree]), into=pack)
    return pack


def test_a_snapshot_that_is_cut_short_or_lacks_a_file_gets_no_ref(tmp_path, take):
    store, taken = Store(tmp_path), take("seq 999 > file")
    cut = pack_of(taken)
    cut.truncate(300)

    for pack in (pack_without_files(taken), cut, store.spool()):
        with pytest.raises(NotWhole):
            store.receive("run", START, taken.id, pack)

    assert store.run_ids() == {}
    assert not store.has(taken.id)


def test_collecting_removes_only_what_no_run_keeps(tmp_path, take):
    store, old = Store(tmp_path), take("echo shared > a; echo old > b")
    store.receive("old", START, old.id, pack_of(old))
    new = take("echo new > b")
    store.receive("new", START, new.id, pack_of(new, old.id))
    store.collect()
    assert list(store.run_ids()) == ["new", "old"]

    store.forget(["old"])
    store.collect()

    assert list(store.run_ids()) == ["new"]
    assert store.known([old.id, old.state.tree]) == []
    assert store.has(new.id)


def test_snapshots_that_arrive_while_the_store_is_collected_stay_whole(tmp_path, take):
    store = Store(tmp_path)
    snapshots = [take(f"echo {number} > file{number}") for number in range(24)]

    with ThreadPoolExecutor(2) as threads:
        pushes = [threads.submit(store.receive, it.id, START, it.id, pack_of(it)) for it in snapshots]
        while not all(push.done() for push in pushes):
            Store(tmp_path).collect()

    assert [push.exception() for push in pushes] == [None] * len(snapshots)
    assert len(store.run_ids()) == len(snapshots)
    store.git.run("fsck", "--full")


@pytest.mark.parametrize("frozen_at", ["repack", "prune", "pack-refs", "update-ref"])
def test_a_frozen_leaders_locks_hold_up_nobody_and_it_harms_nothing_when_it_wakes(tmp_path, take, frozen_at):
    old, new = Store(tmp_path), Store(tmp_path)
    kept, late, arriving = (take(f"echo {it} > file") for it in ("kept", "late", "arriving"))
    old.receive("kept", START, kept.id, pack_of(kept))
    frozen, woken = threading.Event(), threading.Event()

    def launch(argv, *others):
        if frozen_at in argv:
            frozen.set()
            woken.wait()
        return launch_here(argv, *others)

    def lead():
        with old.locked("last-repository"), old.branch_locked("branch"):
            old.collect()
            old.receive("late", START, late.id, pack_of(late))

    old.git = replace(old.git, launch=launch)
    with ThreadPoolExecutor(1) as thread:
        leading = thread.submit(lead)
        try:
            wait_for(frozen.is_set, "the leader to freeze")
            new.break_locks()
            with new.locked("last-repository"), new.branch_locked("branch"):
                new.collect()
            with new.unpruned():
                for it in (arriving, late):
                    unpack(new.git, pack_of(it))
                woken.set()
                assert isinstance(leading.exception(), NotLeading)
                new.keep("arriving", START, arriving.id)
        finally:
            woken.set()

    assert list(new.run_ids()) == ["arriving", "kept"]
    new.git.run("fsck", "--full")
    new.collect()
    assert [it.is_symlink() for it in (new.path / "locks").iterdir()] == [True]  # no lock leaves a file


def test_a_git_that_is_cut_off_in_its_work_leaves_no_lock_and_those_who_wait_are_let_go(tmp_path, take):
    old, new, taken = Store(tmp_path), Store(tmp_path), take("echo kept > file")
    for run in ("one", "two"):
        old.receive(run, START, taken.id, pack_of(taken))
    old.collect()
    asking = threading.Event()

    def wait_as_a_standby():
        with new.branch_locked("any"):
            asking.set()
            new.pack(taken.id, [], io.BytesIO())

    with ThreadPoolExecutor(1) as thread, old.locked("pruning"):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["git", "update-ref", "--stdin"], env=old.locked_git.environment(), **pipes) as git:
            git.stdin.write("start\n" + "".join(f"delete {it}\n" for it in old.refs("refs/runs")) + "prepare\n")
            git.stdin.flush()
            assert [git.stdout.readline() for _ in range(2)] == ["start: ok\n", "prepare: ok\n"]
            waiting = thread.submit(wait_as_a_standby)
            wait_for(asking.is_set, "the standby to ask")

            new.break_locks()

            assert isinstance(waiting.exception(60), NotLeading)
            new.forget(["one"])
            git.communicate("commit\n")

    assert list(new.run_ids()) == ["two"]


def test_a_worker_adds_refs_only_while_its_attempt_is_current_and_fetches_only_what_it_lacks(farm, take):
    worker = Api(Settings(url=farm.url, token=grant(farm, "worker")))
    run = farm.submit([farm.held("work")])
    token = wait_for(lambda: farm.entries(run, "attempt.started"), "the attempt")[0]["token"]
    first, second = take("head -c 99999 /dev/urandom > large"), take("echo small > small")

    for taken, pack in ((first, pack_of(first)), (first, pack_of(first)), (second, pack_of(second, first.id))):
        worker.push_attempt(run, token, taken.id, pack)
    farm.release("work")
    farm.wait(run)
    late = take("echo late > late")
    with pytest.raises(ApiRefused) as refusal:
        worker.push_attempt(run, token, late.id, pack_of(late))

    assert refusal.value.status == 409
    refs = Store(farm.root / "home").refs(f"refs/runs/{run}")
    assert refs == sorted(f"refs/runs/{run}/{token}/{it.id}" for it in (first, second))
    whole, change = io.BytesIO(), io.BytesIO()
    worker.fetch_pack(second.id, [late.id], whole)
    worker.fetch_pack(second.id, [late.id, first.id], change)
    assert len(change.read()) < 999 < 99999 < len(whole.read())


@pytest.mark.parametrize(
    ("role", "method", "path"),
    [
        ("worker", "PUT", "/runs/{run}/start/{id}"),
        ("worker", "POST", "/snapshots/known"),
        ("worker", "GET", "/snapshots/{id}/diff"),
        ("worker", "GET", "/snapshots/{id}/archive"),
        ("worker", "GET", "/runs/{run}/snapshots"),
        ("worker", "GET", "/repositories"),
        ("viewer", "PUT", "/runs/{run}/start/{id}"),
        ("viewer", "PUT", "/repositories/shop"),
        ("viewer", "DELETE", "/repositories/shop"),
        ("viewer", "POST", "/repositories/shop/snapshots"),
        ("operator", "PUT", "/runs/{run}/attempts/token/snapshots/{id}"),
    ],
)
def test_each_role_is_kept_to_its_own_routes(farm, role, method, path):
    assert ask(farm, grant(farm, role), method, path.format(run=new_run_id(), id="1" * 40), json={}).status_code == 403


def test_a_run_starts_only_from_a_whole_snapshot_which_then_cannot_change(farm, take):
    api, taken = farm.remote, take("echo $PWD > file")
    submission = read_submission(farm.write([{"id": "read", "command": "cat file"}]), ())[0]
    submission = submission.model_copy(update={"snapshot": taken.id})
    with pytest.raises(ApiRefused, match="lacks snapshot"):
        api.push_start(submission.id, taken.id, pack_without_files(taken))
    with pytest.raises(ApiRefused, match="lacks snapshot"):
        farm.remote.submit(submission)

    Upload(api, submission.id, taken).send()  # though the store now says that it has the snapshot's commit

    assert farm.wait(farm.remote.submit(submission)).status == "succeeded"
    with pytest.raises(ApiRefused, match="has started already"):
        Upload(api, submission.id, take("touch other")).send()


def test_a_pack_over_the_limit_is_refused_before_it_is_sent():
    with tempfile.TemporaryFile() as pack:
        pack.truncate(limits.PACK_BYTES + 1)
        with pytest.raises(ApiRefused, match="limit of 2,048 MiB"):
            Api(Settings(url="http://127.0.0.1:1", token="unused")).push_start(new_run_id(), "1" * 40, pack)


@pytest.mark.parametrize("name", ["../outside", "link/through", ".GIT", "link"])
def test_no_name_in_an_archive_leads_out_of_its_place(tmp_path, name):
    archive, link = io.BytesIO(), tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo(name))
    archive.seek(0)

    with pytest.raises(FarmError, match="unsafe path"):
        copy_out(archive, PurePosixPath(), tmp_path / "out", force=True)

    assert list(tmp_path.iterdir()) == []
