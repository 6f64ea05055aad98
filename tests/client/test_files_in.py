"""What `farm submit` sends, and what it refuses to."""

import re

import pytest

from farm import Client
from farm.client.files import upload
from farm.core.directories import temporary_folder
from farm.core.home import cache_of
from farm.core.settings import Settings
from farm.git import working_tree
from tests.support.checkouts import REPOSITORY, files_in
from tests.support.projects import Project

SUBMODULE = (
    "git init -q ../lib; (cd ../lib; echo code > lib.c; git add -A; git commit -qm lib); "
    f"{REPOSITORY}; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm submodule"
)
DIVERGED = (
    f"{REPOSITORY}; git switch -qc side; echo 1 > tracked; git commit -qam 1; "
    "git switch -q main; echo 2 > tracked; git commit -qam 2"
)


def objects_sent(submitted):
    return int(re.search(r"for (\d+) git objects", submitted.stderr)[1])


def test_the_working_tree_arrives_as_it_is_and_the_repository_is_unchanged(farm):
    project = Project(farm)
    project.shell(
        "echo edit >> tracked; echo s > staged; git add staged; echo x > a.log; mkdir sub; echo n > 'sub/a new'"
    )
    before = {path: path.read_bytes() for path in project.directory.rglob("*") if path.is_file()}

    submitted = project.submit("git status --short; git log --format=%s%d; ls", cwd=project.directory / "sub")

    seen = farm.wait(submitted.stdout.strip()).steps[0].output["stdout_tail"]
    assert seen == "A  staged\n M tracked\n?? sub/\nfirst (HEAD -> main)\nstaged\nsub\ntracked\n"
    assert "1 untracked file too (those that git ignores stay here):\n  sub/a new\n" in submitted.stderr
    assert f"Steps start at the top of the repository, {project.directory}," in submitted.stderr
    assert {path: path.read_bytes() for path in project.directory.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("committing", ["git add -A; git commit -qm all", "true"])
def test_a_second_submit_sends_only_the_change_whether_or_not_the_files_are_committed(farm, committing):
    script = "git init -q; for d in a b c; do mkdir $d; for n in $(seq 40); do echo $PWD$d$n > $d/$n; done; done"
    project = Project(farm, f"{script}; {committing}")
    first = project.submit("true")
    project.shell("echo $PWD > b/7")

    second = project.submit("cat b/7 c/9")

    assert objects_sent(first) > 120
    assert objects_sent(second) == 4  # the file, its folder, the top folder and the snapshot
    assert "the farm had all of its files already" in project.submit("true").stderr
    assert ("and 100 more" in second.stderr) == (committing == "true")
    seen = farm.wait(second.stdout.strip()).steps[0].output["stdout_tail"]
    assert seen == f"{project.directory}\n{project.directory}c9\n"


def test_outside_a_repository_the_checkout_starts_empty_and_the_user_is_told(farm):
    submitted = Project(farm, "touch file").submit("ls -A")

    assert "checkout starts empty" in submitted.stderr
    assert farm.wait(submitted.stdout.strip()).steps[0].output["stdout_tail"] == ""


def test_nothing_is_sent_for_a_flow_that_needs_no_checkout(farm):
    run = Project(farm).finish([{"id": "free", "checkout": "none", "command": "true"}])

    assert farm.entries(run.id, "run.started")[0]["snapshot"] is None


def test_the_client_sends_the_working_tree_and_warns_once(farm, monkeypatch, caplog):
    project = Project(farm, f"{REPOSITORY}; echo mine > notes")
    monkeypatch.chdir(project.directory)
    for name, value in farm.settings.items():
        monkeypatch.setenv(name, value)
    flow = farm.write([{"id": "read", "command": "cat notes"}])

    with Client() as client:
        reports = [client.wait(client.submit(flow)) for _ in range(2)]

    assert [report.steps[0].output["stdout_tail"] for report in reports] == ["mine\n"] * 2
    assert caplog.text.count("\n  notes") == 1


def test_a_linked_worktree_is_sent_with_its_own_branch(farm):
    project = Project(farm, f"{REPOSITORY}; git worktree add -q -b side ../linked; echo side > ../linked/tracked")

    assert project.printed("git branch --show-current; cat tracked", cwd=farm.directory / "linked") == "side\nside"


def test_a_sparse_checkout_is_sent_with_all_its_files(farm):
    script = "mkdir in out; echo 1 > in/a; echo 2 > out/b; git add -A; git commit -qm more"
    project = Project(farm, f"{REPOSITORY}; {script}; git sparse-checkout set --sparse-index in; echo 3 > in/a")

    run = project.finish("cat in/a out/b > both")
    project.command("pull", run.id)

    assert project.shell(f"git show farm/{run.id}:both") == "3\n2"
    assert project.shell(f"git diff --name-only HEAD farm/{run.id}") == "both\nin/a"


def test_a_change_inside_a_submodule_is_pulled_onto_a_branch_there_or_is_an_error(farm):
    project = Project(farm, SUBMODULE)
    run = project.finish("cd lib; cp lib.c ../copy; echo more >> lib.c; git commit -qam More; echo left > new").id
    without = Project(farm, "git clone -q ../project .", "without")

    assert "submodule lib, which is not checked out" in without.command("pull", run, status=2).stderr
    assert "The submodule lib has its part on a branch" in project.command("pull", run).stderr

    assert "+more" in project.command("diff", run).stdout
    assert project.shell("git status --short") == without.shell("git branch --list 'farm/*'") == ""
    project.shell(f"git switch -q --recurse-submodules farm/{run}; git -C lib fsck")
    assert project.shell("cat copy lib/lib.c lib/new; git -C lib log -1 --format=%s HEAD~").split() == [
        *("code", "code", "more", "left", "More")
    ]


@pytest.mark.slow
def test_one_clones_cut_hides_no_history_from_another_run_whichever_comes_first(cluster):
    (farm := cluster).start_coordinator()
    farm.start_workers("alone")  # whose cache then has them all
    commits = "for n in 1 2 3 4; do echo $PWD $n > tracked; git commit -qam $n; done"
    whole = Project(farm, f"{REPOSITORY}; {commits}")
    one, two = (Project(farm, f"git clone -q --depth {it} file://{whole.directory} .", f"depth-{it}") for it in (1, 2))
    counting = "git fsck --no-dangling; git log -p > /dev/null; git rev-list --count HEAD"

    assert [it.printed(counting) for it in (one, two, one, whole, one, two)] == [*"121512"]

    run = one.finish("echo new > new; git add new; git commit -qm new").id
    whole.command("pull", run)
    assert whole.shell(f"git fsck --no-dangling; git rev-list --count farm/{run}") == "6"


def test_a_partial_clone_stays_as_it_is_and_without_its_origin_sends_its_last_commit(farm):
    commits = "for n in 1 2; do echo $PWD $n > tracked; git commit -qam $n; done"
    origin = Project(farm, f"{REPOSITORY}; {commits}; git config uploadpack.allowFilter true", "origin")
    project = Project(farm, "git clone -q --filter=blob:none file://$PWD/../origin .")
    before = project.shell("find .git -type f | sort | xargs cksum")

    away = origin.directory.rename(farm.directory / "away")
    submitted = project.submit("git rev-list --count HEAD")
    assert "without its history" in submitted.stderr
    assert farm.wait(submitted.stdout.strip()).steps[0].output["stdout_tail"] == "1\n"
    away.rename(origin.directory)

    assert project.printed("git show HEAD~:tracked") == f"{origin.directory} 1"
    assert project.shell("find .git -type f | sort | xargs cksum") == before


def test_a_file_that_was_read_for_an_earlier_submit_is_read_again_if_the_farm_lacks_it(farm):
    project = Project(farm, f"{REPOSITORY}; echo $PWD > loose; touch -d yesterday loose")
    remembered = cache_of(Settings()) / "working-trees"
    with temporary_folder() as private, upload._remembering(remembered, project.directory, private):
        working_tree.take(project.directory, private)  # as for another farm

    assert project.printed("cat loose") == str(project.directory)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("git init -q --object-format=sha256", "SHA-256 repository.*farm run"),
        (f"{DIVERGED}; git merge side || git add tracked", "middle of `git merge`.*git merge --abort"),
        (f"{DIVERGED}; git rebase side || true", "middle of `git rebase`.*git rebase --continue"),
        (f"{DIVERGED}; git cherry-pick side || true", "middle of `git cherry-pick`"),
        (
            f"{DIVERGED}; echo 3 > tracked; git stash -q; git switch -q side; git stash pop || true",
            "tracked has an unresolved conflict.*git add",
        ),
    ],
)
def test_what_cannot_travel_is_refused_by_name_and_starts_no_run(farm, script, words):
    runs = farm.remote.runs(1, None)

    assert re.search(words, Project(farm, script).submit("true", status=2).stderr)
    assert [run.id for run in farm.remote.runs(1, None)] == [run.id for run in runs]


def test_a_farm_home_inside_the_repository_is_never_sent(farm):
    project = Project(farm, f"{REPOSITORY}; mkdir .farm; echo secret > .farm/token")
    home = {"FARM_HOME": str(project.directory / ".farm")}

    assert "list it in .gitignore" in project.submit("true", env=home, status=2).stderr
    project.shell("echo .farm/ >> .gitignore")
    assert project.printed("ls -A", env=home) == ".git\n.gitignore\ntracked"
    assert ".farm/token" in files_in(project.directory)
