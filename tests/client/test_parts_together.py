"""A shallow clone with a submodule and Git LFS, through merged steps, a person's shell and a retry."""

import pytest

from tests.support.checkouts import REPOSITORY, shell
from tests.support.projects import Project
from tests.support.tools import require


@pytest.mark.slow
def test_no_part_of_the_work_is_lost_on_the_way(farm):
    require("git-lfs")
    shell(library := farm.directory / "lib", f"{REPOSITORY}; git commit -qm library --allow-empty")
    local = "git -c protocol.file.allow=always"
    large = "git lfs install --local; git lfs track '*.bin'; seq 9 | tee a.bin > b.bin"
    shell(
        origin := farm.directory / "origin",
        f"{REPOSITORY}; {local} submodule -q add {library}; {large}; git add -A; git commit -qm second",
    )
    cloning = f"{local} clone -q --depth 1 --recurse-submodules file://{origin} ."
    project = Project(farm, f"{cloning}; git lfs install --local; git lfs pull")
    committing = "git add -A; git commit -qm"
    steps = [
        {"id": "deepen", "command": f"git fetch -q --unshallow file://{origin} main"},
        {"id": "a", "dependsOn": ["deepen"], "checkout": "own", "command": f"seq 3 > new.bin; {committing} a"},
        {
            "id": "b",
            "dependsOn": ["deepen"],
            "checkout": "own",
            "command": f"echo b > lib/b; echo b > b; {committing} b",
        },
        {"id": "last", "dependsOn": ["a", "b"], "command": "git log | grep first; test -e lib/mine"},
    ]
    failed = project.finish(steps)
    assert [it.status for it in failed.steps] == [*["succeeded"] * 3, "failed"], [it.error for it in failed.steps]

    farm.command("shell", failed.id, "last", "-c", "seq 4 > a.bin; cd lib; echo mine > mine; git add mine")
    run = farm.json("retry", failed.id, "--with-changes", "--wait")["id"]
    project.command("pull", run)

    branch = f"farm/{run}"
    assert project.shell(f"git diff --name-only HEAD {branch}").split() == ["a.bin", "b", "lib", "new.bin"]
    assert project.shell(f"git -C lib diff --name-only HEAD {branch}").split() == ["b", "mine"]
    assert project.shell(f"for it in a new; do git cat-file --filters {branch}:$it.bin | wc -l; done") == "4\n3"
