"""Workers and coordinators on disks that are small, full or broken."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from farm.core.disk import speaks_of_no_room
from farm.core.expiry import give_notice
from farm.git.command import GitError
from farm.git.store import NotWhole, Store
from tests.support.cluster import TOKEN, reasons
from tests.support.disks import fill, megabytes_used, small_disk
from tests.support.local_farm import LocalShell, get
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def writing(megabytes, then="true", **keys):
    return [{"id": "write", "command": f"head -c {megabytes}M /dev/urandom > big; {then}", **keys}]


def state_of(cluster, name):
    return next(it.state for it in cluster.remote.workers() if it.name == name)


def test_a_worker_with_a_full_disk_leaves_the_work_to_another_says_why_and_comes_back(cluster):
    cluster.start_coordinator()
    with small_disk(cluster.root / "w1", 20) as disk:
        cluster.start_workers("w1", "w2")
        filler = fill(disk)
        steps = [{"id": "a", "command": "echo a > a", "checkout": it} for it in ("shared", "none") * 5]
        reports = [cluster.wait(run) for run in [cluster.submit([step]) for step in steps]]

        assert {(it.status, it.steps[0].attempts[-1].worker) for it in reports} == {("succeeded", "w2")}
        assert "w1 takes no steps, since the disk of" in cluster.command("workers").stdout
        said = [it.detail for it in cluster.remote.examine(20).findings if it.check == "workers"]
        assert any("is sick" in it and "has 0 MiB free, and it needs 2 MiB" in it for it in said), said
        home = get(cluster.url, headers={"Authorization": f"Bearer {TOKEN}"})
        assert 'Sick, and taking no steps: <a href="/workers">w1</a>' in home.text
        cluster.workers["w2"].terminate()
        cluster.workers["w2"].wait()
        run = cluster.submit(steps[:1])
        wait_for(lambda: "w1 could take it, but is sick" in cluster.remote.status(run).waiting_for.detail, "the reason")
        filler.unlink()
        assert cluster.wait(run).status == "succeeded"


def test_a_worker_that_cannot_start_attempts_hands_them_back_and_a_flows_faults_sideline_none(cluster):
    cluster.start_coordinator()
    with small_disk(cluster.root / "w1/workers/w1/checkouts", 20) as checkouts:
        (cluster.root / "w1").chmod(0o700)
        cluster.start_workers("w1")
        broken = [{"id": f"s{n}", "command": "true", "cwd": "nowhere", "checkout": "read"} for n in range(4)]
        for flow in (broken, {"setup": "false", "steps": writing(0)}):
            assert {reason for it in cluster.finish(flow).steps for reason in reasons(it)} == {"worker_error"}
        wait_for(lambda: len(list(checkouts.iterdir())) == 1, "the checkout to go")
        assert "sick" not in cluster.log_of("w1")

        subprocess.run(["mount", "-o", "remount,ro", checkouts], check=True)
        run = cluster.submit(writing(0))
        cause = wait_for(lambda: cluster.taken(run, "write").error, "the hand-back")
        assert cause == f"worker w1 handed it back, since it cannot write in {checkouts}: Read-only file system"
        assert state_of(cluster, "w1") == "sick"
        subprocess.run(["mount", "-o", "remount,rw", checkouts], check=True)

        assert reasons(cluster.wait(run).steps[0]) == ["crashed", "success"]
        assert "Traceback" not in cluster.log_of("w1")


def test_a_small_disk_outlasts_runs_that_succeed_that_cannot_be_saved_and_that_fill_it(cluster):
    cluster.start_coordinator()
    with small_disk(cluster.root / "w1", 30) as disk:
        cluster.start_workers("w1")
        for _ in range(16):  # as 150 MB and 10 MB, at a fifth of the cost
            assert reasons(cluster.finish(writing(2)).steps[0]) == ["success"]
            wait_for(lambda: len(list(disk.glob("workers/w1/checkouts/[!.]*"))) < 3, "the checkouts to keep up")
        wait_for(lambda: megabytes_used(disk) < 4, "the cache to be within its share")

        def fill_it(checkout):
            silent = "echo mine > notes; cat /dev/zero > big 2> /dev/null"
            report = cluster.finish([{"id": "fill", "command": silent, "checkout": checkout}])
            assert (report.status, len(report.steps[0].attempts)) == ("failed", 1)
            assert "is full (0 MiB free)" in report.error
            log = cluster.command("logs", report.id).stdout
            assert "is full (0 MiB free)" in log
            return log

        cluster.finish(writing(1, "echo mine > notes; ln -s x .gitmodules"))
        fill_it("none")
        log = fill_it("shared")
        unsaved = disk / "workers/w1/unsaved"
        small, big = sorted(unsaved.glob("*/big"), key=lambda it: it.stat().st_size)
        assert (small.stat().st_size, big.stat().st_size > 20 * 2**20) == (2**20, True)
        wait_for(lambda: list(unsaved.glob("*.expires")) == [big.parent.with_suffix(".expires")], "its notice")
        wait_for(lambda: f"could not be saved, in {unsaved}, takes" in cluster.command("workers").stdout, "the cause")
        assert "by moving or deleting it" in cluster.command("workers").stdout
        notice = f"the largest files in {big.parent} will be removed after"
        assert (notice in log, notice in cluster.command("workers").stdout) == (True, True)

        big.unlink()
        assert cluster.finish(writing(2)).status == "succeeded"
        assert [it.read_text() for it in unsaved.glob("*/notes")] == ["mine\n"] * 2


def test_a_save_that_runs_out_of_room_for_a_moment_uses_no_iteration(cluster):
    cluster.start_coordinator()
    with small_disk(cluster.root / "w1", 30) as disk:
        cluster.start_workers("w1")
        (ballast := disk / "ballast").write_bytes(bytes(18 * 2**20))  # two more copies fit, and leave it well
        tried = cluster.root / "tried"

        report = cluster.finish(writing(4, f"if [ -e {tried} ]; then rm {ballast}; fi; touch {tried}"))

        assert reasons(report.steps[0]) == ["crashed", "success"]
        assert report.steps[0].attempts[0].error.endswith("ran out of room")


def test_an_idle_checkout_gives_way_or_goes_missing_and_its_run_goes_on_from_its_snapshot(cluster):
    cluster.start_coordinator()
    with small_disk(cluster.root / "w1", 30) as disk:
        cluster.start_workers("w1")

        def paused(megabytes):
            write = f"echo kept > kept; echo big > .gitignore; head -c {megabytes}M /dev/zero > big"
            pause = cluster.held(f"pause{megabytes}", checkout="none") | {"dependsOn": ["write"]}
            read = {"id": "read", "command": "cat kept", "dependsOn": [pause["id"]]}
            run = cluster.submit([{"id": "write", "command": write}, pause, read])
            cluster.started(pause["id"])
            return run, disk / "workers/w1/checkouts" / run

        (large, its_checkout), (small, spared) = paused(10), paused(0)
        filler = fill(disk)
        os.truncate(filler, filler.stat().st_size - 2**20)
        wait_for(lambda: not its_checkout.exists() and state_of(cluster, "w1") == "serving", "room to be made")
        assert (spared / "kept").exists()
        filler.unlink()
        shutil.rmtree(spared)
        for step in ("pause10", "pause0"):
            cluster.release(step)
        assert [cluster.wait(it).steps[2].output["stdout_tail"] for it in (large, small)] == ["kept\n"] * 2


def test_a_sick_worker_a_short_disk_and_a_folder_that_is_due_each_send_a_notice(cluster, monkeypatch):
    (folder := cluster.root / "w1/opened/0123456789ab").mkdir(parents=True, mode=0o700)
    give_notice(folder, 7)
    (cluster.root / "home").mkdir(mode=0o700)
    with small_disk(cluster.root / "home/logs", 1) as logs, small_disk(cluster.root / "tmp", 1) as tmp:
        cluster.start_coordinator()
        cluster.start_workers("w1", env={"TMPDIR": str(tmp)})
        fill(logs)
        fill(tmp)
        wait_for(lambda: state_of(cluster, "w1") == "sick", "the worker to say so")
        with Receiver() as receiver:
            monkeypatch.setenv("FARM_NOTIFY_URL", receiver.url)
            cluster.kill_coordinator()
            cluster.start_coordinator()
            said = {it.event: it.facts["detail"] for it in receiver.awaits(3)}

    assert f"{logs} has 0 MiB free" in said["disk_short"]
    assert f"takes no steps, since TMPDIR, {tmp}, is full" in said["worker_sick"]
    assert f"{folder} will be removed after" in said["removal_due"]


def test_a_full_tmpdir_or_disk_for_logs_is_named(cluster):
    (cluster.root / "home").mkdir(mode=0o700)
    with small_disk(cluster.root / "home/logs", 1) as logs, small_disk(cluster.root / "tmp", 1) as tmp:
        cluster.start_coordinator()
        cluster.start_workers("w1", env={"TMPDIR": str(tmp)})
        report = cluster.finish([{"id": "talk", "command": "seq 300000", "checkout": "none"}])
        log = cluster.command("logs", report.id, "talk").stdout
        assert (report.status, "\0" in log, "2\n" in log[:100]) == ("succeeded", False, True)
        assert log.endswith(f"is lost: the coordinator could not write to {logs}: No space left on device\n")

        report = cluster.finish([{"id": "fill", "command": "cat /dev/zero > $TMPDIR/x 2> /dev/null"}])
        assert report.error.endswith(f"on its worker, TMPDIR, {tmp}, is full (0 MiB free)")
        wait_for(lambda: state_of(cluster, "w1") == "sick", "the worker to say so")
        flow = cluster.write([{"id": "a", "command": "true"}])
        (tmp / "x").unlink()
        filling = cluster.write([{"id": "a", "command": "cat /dev/zero > $TMPDIR/x 2> /dev/null"}])
        assert cluster.json("run", flow, env={"TMPDIR": str(tmp)})["status"] == "succeeded"
        assert f"TMPDIR, {tmp}, is full" in cluster.json("run", filling, env={"TMPDIR": str(tmp)}, status=1)["error"]


def test_steps_wait_to_save_and_to_fetch_their_files_while_the_coordinators_disk_is_full(cluster):
    (cluster.root / "home").mkdir(mode=0o700)
    with small_disk(cluster.root / "home/snapshots.git", 20) as store:
        cluster.start_coordinator()
        cluster.start_workers("w1")
        elsewhere = {"id": "read", "command": "wc -c < big", "dependsOn": ["write"], "labels": ["later"]}
        waiting = "Waiting to move the run's files: the coordinator cannot write to its snapshot store"
        filler = fill(store)
        os.truncate(filler, filler.stat().st_size - 3 * 2**20)  # the pack fits, and what git makes of it does not
        run = cluster.submit([*writing(2), elsewhere])

        def waits(step):
            it = cluster.step(run, step)
            assert not it.reason, it.attempts[-1].error
            return it.status == "running" and waiting in cluster.remote.log(run, step, 1, 0).decode()

        wait_for(lambda: waits("write"), "the save to wait")
        filler.unlink()
        wait_for(lambda: cluster.step(run, "write").reason, "the save")
        fill(store)
        cluster.start_workers("w2", arguments=["--label", "later"])
        wait_for(lambda: waits("read"), "the fetch to wait")
        filler.unlink()

        assert [reasons(it) for it in cluster.wait(run).steps] == [["success"]] * 2


def test_a_pack_that_waits_for_room_takes_none_meanwhile(tmp_path):
    source = Store(tmp_path).git
    for number in range(101):  # so many stay in their pack
        (tmp_path / str(number)).write_bytes(os.urandom(20_000))
    blobs = source.text("hash-object", "-w", *(str(tmp_path / str(it)) for it in range(101)))
    with small_disk(tmp_path / "home", 3) as home, (store := Store(home)).spool() as pack:
        source.run("pack-objects", "--stdout", input=f"{blobs}\n".encode(), into=pack)
        before = megabytes_used(home)
        with pytest.raises((OSError, NotWhole)) as failure:
            store.receive("run", "token", "0" * 40, pack)
        assert speaks_of_no_room(str(failure.value))
        assert megabytes_used(home) == before


def test_a_ref_that_git_has_no_room_for_is_known_by_its_words_alone(tmp_path):
    with small_disk(tmp_path / "home", 1) as home:
        git = Store(home).git
        blob = git.text("hash-object", "-w", "--stdin")
        fill(home)
        with pytest.raises(GitError) as failure:
            git.run("update-ref", "refs/runs/a", blob)
    assert speaks_of_no_room(str(failure.value))


def test_gc_frees_a_full_disk_even_of_what_shares_a_pack_with_a_live_run(cluster, monkeypatch):
    with small_disk(cluster.root / "home", 40) as home:
        (home / "tmp").mkdir()
        monkeypatch.setenv("TMPDIR", str(home / "tmp"))
        cluster.start_coordinator()
        monkeypatch.delenv("TMPDIR")
        cluster.start_workers("w1")
        elsewhere = {"id": "read", "command": "cat kept", "dependsOn": ["write"], "labels": ["later"]}
        live = cluster.submit([{"id": "write", "command": "echo live > kept"}, elsewhere])
        ended = [cluster.finish(writing(3)).id for _ in range(2)]
        wait_for(lambda: cluster.step(live, "write").reason, "its first step")
        Store(home).git.run("repack", "-adq")
        Store(home).git.run("pack-refs", "--all")
        for log in (home / "logs").iterdir():
            shutil.rmtree(log)  # or they would make the room
        fill(home)

        assert cluster.json("gc", "--older-than", "0")["runs"] == ended

        assert megabytes_used(home) < 35
        assert (home / "snapshots.git/reserve").exists()
        cluster.start_workers("w2", arguments=["--label", "later"])
        assert cluster.wait(live).steps[1].output["stdout_tail"] == "live\n"


def test_gc_starts_the_local_farm_on_a_full_disk(tmp_path):
    # Root's Postgres runs as another user, who cannot reach pytest's folders.
    with tempfile.TemporaryDirectory() as folder, small_disk(Path(folder), 200) as disk:
        shell = LocalShell(disk / "home", tmp_path)
        try:
            shell.run("gc")
            shell.run("down")
            fill(disk)
            assert "Removed 0 runs" in shell.run("gc").stdout
        finally:
            shell.run("down")
        fill(disk)
        assert "has 0 MiB free; free a little of it" in shell.run("gc", status=2).stderr


def test_a_slow_save_shows_holds_up_no_other_run_and_can_be_canceled(cluster):
    (tools := cluster.root / "tools").mkdir()
    hang = '[ "$1" = pack-objects ] && [ -e slow ] && exec sleep 600'
    (tools / "git").write_text(f'#!/bin/sh\n{hang}\nexec {shutil.which("git")} "$@"\n')
    (tools / "git").chmod(0o755)
    cluster.start_coordinator()
    with small_disk(cluster.root / "w1", 30) as disk:
        cluster.start_workers("w1", env={"PATH": f"{tools}:{os.environ['PATH']}"})
        slow = cluster.submit([{"id": "big", "command": "touch slow"}])
        wait_for(lambda: cluster.step(slow, "big").note, "the save to show")
        assert "saving its files on w1" in cluster.command("status", slow).stdout
        (first,) = (cache := disk / "workers/w1/cache").iterdir()

        assert cluster.finish(writing(4)).status == "succeeded"
        wait_for(lambda: not (first / "usable").exists(), "a trim")
        assert cluster.finish(writing(0)).status == "succeeded"
        assert cluster.step(slow, "big").status == "running"

        cluster.command("cancel", slow)
        assert cluster.wait(slow).status == "canceled"
        assert len(list(disk.glob("workers/w1/unsaved/*/slow"))) == 1
        wait_for(lambda: first not in cache.iterdir(), "the old generation to go")


def test_a_damaged_cache_fails_no_run(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1")
    (cluster.directory / "given").write_text("given\n")
    subprocess.run(["git", "init", "-q"], cwd=cluster.directory, check=True)
    flow = cluster.write([{"id": "a", "command": "cat given"}])
    assert cluster.json("submit", flow, "--wait")["status"] == "succeeded"
    packs = list((cluster.root / "w1").glob("workers/w1/cache/*/git/objects/pack/*.pack"))
    for pack in packs:
        pack.write_bytes(bytes(pack.stat().st_size))

    assert packs
    assert cluster.json("submit", flow, "--wait")["status"] == "succeeded"
