"""`make drill`, in short, and the proof that its audit can fail."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from drill import __main__ as program
from drill.disks import NoDisk
from drill.faults import DISK_KINDS, KINDS
from drill.ground import Ground
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]

TOKEN_CHECK = "    if report.token not in run.open:\n"
# Merely deleting the check would crash the coordinator. This takes a report for its step, whatever token it names.
NO_TOKEN_CHECK = """\
    if step.current:
        attempt, report = step.current, report.model_copy(update={"token": step.current.token})
    else:
"""
A_TRACEBACK = """
import os, traceback
try:
    assert os.environ.get("DRILL_WORKER") != "w2", "planted"
except AssertionError:
    traceback.print_exc()
"""

pytestmark = [pytest.mark.timeout(600), pytest.mark.usefixtures("server_programs")]


@pytest.fixture
def drill(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(*arguments, packages=ROOT):
        monkeypatch.setenv("PYTHONPATH", str(packages))
        command = [sys.executable, "-P", "-m", "drill", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                printed, _ = process.communicate()
            finally:
                process.terminate()  # on which it stops its farm
        print(printed, *(f"--- {log.name}\n{log.read_text()[-3000:]}" for log in tmp_path.glob("*/*.log")), sep="\n")
        counts = {name: int(count) for name, count in re.findall(r"^ *(\S.*?) {2,}(\d+)$", printed, re.MULTILINE)}
        return process.returncode, counts, printed

    return run


@pytest.mark.slow
@pytest.mark.root
@pytest.mark.sandbox
def test_a_short_drill_with_every_kind_of_fault_finds_nothing(drill, tmp_path):
    status, counts, _ = drill("--seed", "1", "--runs", "40", "--faults", str(len(KINDS)))
    assert (status, counts["findings"]) == (0, 0)
    assert [counts[kind] for kind in KINDS] == [1] * len(KINDS)
    assert counts["runs"] > 40
    assert counts["late outcomes refused"] >= 1
    assert counts["tickets"] == 1
    assert counts["of agents, and seen by their gates"] >= 3
    assert not list(tmp_path.glob("farm-drill-*"))


@pytest.mark.slow
def test_the_audit_finds_a_stale_outcome_when_the_token_check_is_taken_out_and_a_traceback(drill, tmp_path):
    packages = tmp_path / "packages"
    for package in ("farm", "drill"):
        shutil.copytree(ROOT / package, packages / package)
    rules = packages / "farm/engine/worker_reports.py"
    assert rules.read_text().count(TOKEN_CHECK) == 1
    rules.write_text(rules.read_text().replace(TOKEN_CHECK, NO_TOKEN_CHECK))
    with (packages / "farm/core/logs.py").open("a") as module:
        module.write(A_TRACEBACK)

    arguments = ("--seed", "1", "--runs", "1", "--faults", "1", "--only", "outcome-delayed")
    status, counts, printed = drill(*arguments, packages=packages)

    assert status == 1
    assert counts["stale outcomes accepted"] >= 1
    assert re.search(r"FINDING \(stale outcomes accepted\) in run \w+: step wait: .* its outcome is that of", printed)
    assert re.search(r"FINDING \(tracebacks in logs\): \d of 'AssertionError: planted', first at .*/w2.log:", printed)
    (kept,) = tmp_path.glob("farm-drill-*")
    assert all((kept / name).stat().st_size for name in ("findings.txt", "journals.jsonl", "c1.log"))


@pytest.mark.root
def test_a_disk_stays_full_for_its_time_and_its_files_outlast_it(tmp_path):
    with closing(Ground(tmp_path)) as ground:
        ground.mount_disks(runs=1)
        disk = ground.disks["w1"]
        for name in ("kept", "freed"):
            (disk.path / name).write_text(name)
        with disk.full():
            (disk.path / "freed").unlink()
            wait_for(lambda: not os.statvfs(disk.path).f_bavail, "the room to be taken again")
        (disk.path / "more").write_text("more")
        assert [it.disk for it in ground.shortages()] == ["w1"]
    assert not any(it.is_mount() for it in tmp_path.iterdir())
    assert {it.read_text() for it in disk.path.iterdir()} == {"kept", "more"}


def test_a_user_who_may_mount_no_disk_is_told_what_is_left_out(tmp_path, monkeypatch, capsys):
    with closing(Ground(tmp_path)) as ground, monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: 1000)
        assert set(program.possible_kinds(list(KINDS), ground, 1)) == KINDS.keys() - set(DISK_KINDS)
        with pytest.raises(NoDisk, match="only root"):
            program.possible_kinds(["worker-disk-full"], ground, 1)
    assert capsys.readouterr().out.startswith("It leaves out worker-disk-full and coordinator-disk-full, since only")


def test_a_process_that_a_step_left_is_found_and_then_ended(tmp_path):
    with closing(Ground(tmp_path)) as ground:
        note = ground.ledger.directory / "note"
        note.touch()
        litter = subprocess.Popen(["tail", "-f", note])
        wait_for(ground.step_processes)
        assert ground.leftovers(patience=0) == [f"{litter.pid}: tail -f {note}"]
    assert litter.wait(60) == -9
