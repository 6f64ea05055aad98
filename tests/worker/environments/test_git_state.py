"""What agents and commands do with git in a real checkout, in a sandbox and out of one."""

import subprocess

import pytest

from farm.worker.git_locks import remove_unless_held
from tests.support.checkouts import REPOSITORY, shell
from tests.support.environments import GATE, SHARED, printed
from tests.support.tools import require

pytestmark = pytest.mark.xdist_group("setup's files")

WAYS = [pytest.param("overlay", marks=pytest.mark.sandbox), pytest.param("off", marks=pytest.mark.slow)]
CONFLICT = """git switch -qc side; echo 1 > answer.py; git commit -qam 1
git switch -q main; echo 2 > answer.py; git commit -qam 2; git merge side || :"""
STALLS = (
    "printf '#!/bin/sh\\nexec sleep 600' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; echo 1 >> answer.py"
)


@pytest.mark.parametrize("label", WAYS)
def test_an_agent_that_leaves_a_conflict_is_told_and_goes_on_with_it(workers, label):
    finishing = "echo VALUE = 2 > answer.py; git commit -qa --no-edit"
    agent = workers.agent(f"if test -e .git/MERGE_HEAD; then {finishing}; else {CONFLICT}; fi", maxIterations=2)
    last = {"id": "last", "dependsOn": ["agent"], "checkout": "own", "command": "git rev-list --merges --count HEAD"}

    report = workers.finish(label, None, agent, last)

    assert "middle of `git merge`, with a conflict in answer.py" in workers.log(report)
    assert (len(report.steps[0].attempts), printed(report)) == (2, "1\n")


@pytest.mark.parametrize("label", [*WAYS, pytest.param("step-user", marks=[pytest.mark.sandbox, pytest.mark.root])])
def test_an_agent_has_real_submodules_and_large_files_and_its_work_tree_is_no_work(workers, tmp_path, label):
    require("git-lfs")
    shell(library := tmp_path.with_name(f"{tmp_path.name}-lib"), REPOSITORY)
    adding = f"git -c protocol.file.allow=always submodule -q add {library} vendor"
    shell(
        tmp_path,
        f"{adding}; git lfs install --local; git lfs track '*.bin'; seq 99 > a.bin; git add -A; git commit -qm 2",
    )
    work = """
        git submodule update --init; git -C vendor log -1; test -z "$(git status --porcelain)"
        git worktree add -q try; echo VALUE = 2 > answer.py; seq 5 > a.bin; git add -A; git commit -qm Mend
        seq 6 > a.bin
    """

    report = workers.finish(label, SHARED, workers.agent(work, verification=GATE, protect=["vendor/**"]))

    workers.cluster.command("pull", report.id)
    assert shell(tmp_path, f"git diff --name-only HEAD farm/{report.id}").split() == ["a.bin", "answer.py"]
    smudged = (shell(tmp_path, f"git cat-file --filters farm/{report.id}{it}:a.bin") for it in ("~", ""))
    assert [it.split()[-1] for it in smudged] == ["5", "6"]


@pytest.mark.slow
def test_a_step_that_times_out_in_git_leaves_no_lock_for_the_next(workers):
    stalling = {"id": "stall", "command": f"{STALLS}; git commit -qam 1", "timeout": "2s"}
    after = {"id": "after", "dependsOn": ["stall"], "always": True, "command": "git commit -qnam 2"}

    report = workers.finish("off", None, stalling, after, status="failed")

    assert [it.status for it in report.steps] == ["failed", "succeeded"]


def test_under_farm_run_a_lock_goes_unless_a_persons_git_may_hold_it(tmp_path):
    shell(tmp_path, f"{REPOSITORY}; touch .git/refs/heads/main.lock")
    with subprocess.Popen(["git", "cat-file", "--batch"], cwd=tmp_path, stdin=subprocess.PIPE):
        remove_unless_held(tmp_path)
        assert (tmp_path / ".git/refs/heads/main.lock").exists()
    remove_unless_held(tmp_path)

    shell(tmp_path, "git commit -qm next --allow-empty")
