"""`farm diff`, `farm pull` and `farm get`."""

import os
from contextlib import closing

import pytest

from tests.support.browser import signed_in
from tests.support.checkouts import REPOSITORY, files_in, shell
from tests.support.projects import Project
from tests.support.signing import EMAIL, new_key
from tests.support.tokens import ask, grant

COMMIT = "git -c user.name=step -c user.email=step@localhost commit -q"
ODD_CHANGES = (
    "mv tracked moved; printf '\\0\\377' > binary; printf 'a\\r\\n\\351' > \"$(printf 'odd\\n\\377 *')\"; "
    "echo true > run.sh; chmod +x run.sh; ln -s /nowhere link"
)


def paused_between(farm, first, second):
    release = farm.directory / "release"
    return [
        {"id": "first", "command": first},
        {"id": "second", "dependsOn": ["first"], "command": f"until [ -e {release} ]; do sleep 0.05; done; {second}"},
    ], release


def test_a_diff_applies_and_gives_the_runs_files_without_those_that_it_keeps(farm):
    project, by_hand = Project(farm), Project(farm, f"{REPOSITORY}; {ODD_CHANGES}", "by-hand")
    run = project.finish([{"id": "work", "command": f"{ODD_CHANGES}; echo k > a.log", "keep": ["*.log"]}])
    viewer = {"FARM_TOKEN": grant(farm, "viewer")}

    with (farm.directory / "patch").open("wb") as patch:
        assert farm.start("diff", run.id, stdout=patch, env=viewer).wait() == 0
    project.shell("git apply ../patch")

    assert files_in(project.directory) == files_in(by_hand.directory)
    assert "5 files changed" in project.command("diff", run.id, "--stat").stdout
    files = {it.pop("path"): tuple(it.values()) for it in project.json("diff", run.id)["files"]}
    assert files["moved"] == ("renamed", "tracked", 0, 0)
    assert files["binary"] == ("added", None, None, None)
    assert files["run.sh"] == ("added", None, 1, 0)


@pytest.mark.slow
def test_a_failed_private_copy_is_found_by_the_hint_and_is_no_part_of_the_run(farm):
    project = Project(farm)
    steps = [{"id": "try it", "checkout": "own", "command": "echo half > done; exit 1"}]

    failed = project.submit(steps, "--wait", status=1)

    run = failed.stdout.strip()
    assert f"farm diff {run} 'try it'" in failed.stderr
    assert "+half" in project.command("diff", run, "try it").stdout
    assert project.command("diff", run).stdout == ""
    assert project.command("get", run, "done", "--step", "try it", "-o", "-").stdout == "half\n"
    assert project.shell(f"git show {project.json('pull', run, 'try it')['commit']}:done") == "half"
    assert "did you mean 'try it'" in project.command("diff", run, "try", status=2).stderr


def test_pull_makes_a_branch_of_the_steps_commits_and_one_more_and_touches_no_file(farm):
    project = Project(farm, f"{REPOSITORY}; git config user.name Me; git config user.email me@example.com")
    command = f"echo 1 > one; git add one; {COMMIT} -m 'by the step'; echo 2 > two; echo k > a.log; rm tracked"
    run = project.finish([{"id": "work", "command": command, "keep": ["*.log"]}]).id
    before = files_in(project.directory), (project.directory / ".git/index").read_bytes()

    pulled = project.json("pull", run)

    assert (files_in(project.directory), (project.directory / ".git/index").read_bytes()) == before
    assert pulled["branch"] == f"farm/{run}"
    assert project.shell(f"git log --format=%an main..farm/{run}") == "Me\nstep"
    said = project.shell(f"git log -1 --format=%B farm/{run}")
    assert said.endswith(f": update tracked, two\n\nFarm-Run: {run}")
    assert project.shell(f"git ls-tree --name-only farm/{run}") == ".gitignore\none\ntwo"
    assert project.shell("git fsck --no-progress --unreachable; git branch --show-current") == "main"
    assert "up to date" in project.command("pull", run).stdout
    assert f"farm pull {run}" in project.command("status", run).stdout


def test_a_second_pull_moves_the_branch_forward_but_not_under_a_person(farm):
    project, other = Project(farm), Project(farm, "git init -q", "other")
    steps, release = paused_between(farm, "echo 1 > one", f"git add one; {COMMIT} -m one; echo 2 > two")
    run = project.submit(steps).stdout.strip()
    farm.taken(run, "second")
    early = project.json("pull", run)["commit"]
    assert "has not ended" in other.command("pull", run).stderr
    mine = other.shell(f"git switch -q farm/{run}; git commit -q --allow-empty -m mine; git rev-parse HEAD")
    project.shell(f"git switch -q farm/{run}")
    release.touch()
    farm.wait(run)

    assert "is checked out" in project.command("pull", run, status=2).stderr
    project.shell("git switch -q main")
    assert "forward" in project.command("pull", run).stdout
    assert "git branch -m" in other.command("pull", run, status=2).stderr

    assert project.shell(f"git merge-base --is-ancestor {early} farm/{run}; git show farm/{run}:two") == "2"
    assert project.shell(f"git log --format=%s --author=step farm/{run}") == "one"
    assert other.shell(f"git rev-parse farm/{run}") == mine


@pytest.mark.slow
@pytest.mark.parametrize("format", ["ssh", "openpgp"])
def test_pull_signs_its_own_commit_and_farms_merges_and_rewrites_none_of_a_steps(farm, format):
    project, committing = Project(farm), f"git add -A; {COMMIT} -m step; git rev-parse HEAD"
    steps = [{"id": it, "checkout": "own", "command": f"touch {it}; {committing}"} for it in "ab"]
    steps.append({"id": "c", "dependsOn": ["a", "b"], "command": "touch c"})
    report = project.finish({"name": "mend", "description": "Mend the sum. It was wrong.", "steps": steps})
    log = f"git log --format='%G? %ae %ce %s' main..farm/{report.id}"

    with new_key(format) as key:
        project.shell(f"git config include.path {key.config_file(**{'user.signingkey': '/nowhere'})}")
        assert "git cannot sign" in project.command("pull", report.id, status=2).stderr
        key.config_file()
        project.command("pull", report.id)
        own, merge, *_ = project.shell(log).splitlines()
        assert (own, merge[:-2]) == (f"G {EMAIL} {EMAIL} Mend the sum", f"G {EMAIL} {EMAIL} Merge step")
        project.command("pull", report.id, "a")
        project.command("pull", report.id)
        assert project.shell(log).count("Merge step") == 1

    theirs = project.shell(f"git rev-list --author=step main..farm/{report.id}").split()
    assert sorted(theirs) == sorted(it.output["stdout_tail"].strip() for it in report.steps[:2])


@pytest.mark.slow
def test_pull_refuses_a_run_from_another_repository_and_knows_its_own_in_any_shape(farm):
    address = "git remote add origin https://git.example.com/team/shop.git"
    project = Project(farm, f"{REPOSITORY}; git commit -q --allow-empty -m second; {address}")
    other, unborn = (
        Project(farm, "git init -q; git commit -q --allow-empty -m other", "other"),
        Project(farm, "git init -q", "unborn"),
    )
    run, first, outside = (it.finish("echo 1 > one").id for it in (project, unborn, Project(farm, "true", "outside")))
    before = files_in(other.directory), sorted((other.directory / ".git").rglob("*"))

    for foreign in (run, first):
        assert "came from another repository" in other.command("pull", foreign, status=2).stderr
    assert (files_in(other.directory), sorted((other.directory / ".git").rglob("*"))) == before

    cloning = f"git clone -q --depth 1 file://{project.directory} ."
    shallow = Project(farm, cloning, "shallow")
    project.shell("git commit -q --allow-empty -m third")
    project.finish("true")  # so the farm knows that commit, beneath which the next clone has nothing
    later = Project(farm, cloning, "later")
    assert "git fetch --unshallow" in later.command("pull", run, status=2).stderr
    later.shell("git remote set-url origin git@git.example.com:team/shop")
    unborn.shell(f"git commit -q --allow-empty -m since; {address}")
    for here, pulled in ((shallow, run), (later, run), (unborn, first), (other, outside)):
        here.command("pull", pulled)
        assert here.shell(f"git fsck --no-progress --no-dangling; git show farm/{pulled}:one") == "1"


def test_pull_names_a_branch_that_is_in_the_way_and_the_remedy_works(farm):
    project = Project(farm, f"{REPOSITORY}; git branch farm")
    run = project.finish("echo 1 > one").id

    assert "`git branch -m farm NAME`" in project.command("pull", run, status=2).stderr
    project.shell(f"git branch -m farm farm/{run}/mine")
    assert f"a branch named farm/{run}/mine;" in project.command("pull", run, status=2).stderr
    project.shell(f"git branch -m farm/{run}/mine farm/mine")

    assert project.shell(f"git show {project.json('pull', run)['commit']}:one") == "1"


def test_what_the_submitter_ignores_stays_off_the_pulled_branch(farm):
    project = Project(farm, f"{REPOSITORY}; echo '*.secret' >> .git/info/exclude")
    run = project.finish("touch made a.secret").id

    project.command("pull", run)

    assert project.shell(f"git diff --name-only HEAD farm/{run}") == "made"


def test_a_pulled_commit_has_been_through_the_repositorys_filters_and_line_ending_rules(farm):
    project = Project(
        farm,
        "git init -q; git config filter.hide.clean 'sh hide'; git config filter.hide.smudge 'tr A-Z a-z'; "
        "echo 'tr a-z A-Z' > hide; "
        "printf 'secret filter=hide\\n*.bat text eol=crlf\\n' > .gitattributes; "
        "echo plain > secret; printf 'a\\r\\n' > x.bat; git add -A; git commit -qm first",
    )
    run = project.finish("cp secret seen; echo more >> secret; echo 'echo planted' > hide").id

    project.command("pull", run)

    assert project.shell(f"git diff --name-only HEAD farm/{run}") == "hide\nsecret\nseen"
    assert project.shell(f"git show farm/{run}:secret farm/{run}:seen") == "PLAIN\nMORE\nplain"


def test_so_has_a_steps_commit_if_only_the_persons_own_attributes_name_the_filter(farm):
    project = Project(
        farm,
        "git init -q; git config filter.hide.clean 'tr a-z A-Z'; echo 's* filter=hide' > .git/info/attributes; "
        "echo plain | tee secret > same; git add -A; git commit -qm first",
    )
    run = project.finish("echo more >> secret; echo 1 > work; git add -A; git commit -qm Work").id

    project.command("pull", run)

    assert project.shell(f"git log --name-only --format= HEAD..farm/{run}").split() == ["secret", "work"]
    assert project.shell(f"git show farm/{run}:secret") == "PLAIN\nMORE"


@pytest.mark.slow
def test_pull_takes_a_fetched_commit_with_a_filtered_file_only_if_the_person_has_it_too(farm):
    project = Project(farm, f"{REPOSITORY}; echo 's* filter=rev' > .gitattributes; git add -A; git commit -qm rules")
    host = Project(farm, "git clone -q ../project .; echo wen > secret; git add -A; git commit -qm theirs", "host")
    run = project.finish(f"git fetch -q {host.directory} main:refs/remotes/origin/main; git merge -q origin/main")

    assert "run `git fetch` there" in project.command("pull", run.id, status=2).stderr

    project.shell("git fetch -q ../host main:refs/remotes/origin/main")
    assert project.json("pull", run.id)["commit"] == host.shell("git rev-parse HEAD")


@pytest.mark.slow
def test_a_viewer_gets_only_the_names_of_files_that_may_be_decrypted(farm):
    unlocked = "git config filter.rev.clean rev; echo 's* filter=rev' > .gitattributes; echo plain > secret"
    project = Project(farm, f"{REPOSITORY}; {unlocked}; git add -A; git commit -qm secret")
    run = project.finish(f"echo plainer >> secret; mv secret moved; rm .gitattributes; git add -A; {COMMIT} -m moved")
    viewer, operator, worker = (grant(farm, it) for it in ("viewer", "operator", "worker"))
    files = farm.remote.snapshots(run.id)
    ways = [("GET", "diff"), ("GET", "diff?form=readable"), ("GET", "archive"), ("POST", "pack")]

    def statuses(token, snapshot):
        return {ask(farm, token, how, f"/snapshots/{snapshot}/{way}", json={}).status_code for how, way in ways}

    assert [statuses(it, files.after) for it in (viewer, operator)] == [{403}, {200}]
    assert (statuses(viewer, files.before), statuses(viewer, files.tree)) == ({403}, {422})
    assert ask(farm, worker, "GET", f"/runs/{run.id}/snapshots").status_code == 403, "so it learns no snapshot's id"
    with closing(signed_in(farm, viewer)) as browser:
        assert {browser.get(f"/runs/{run.id}/{it}").status_code for it in ("diff", "patch")} == {403}
    assert "role operator" in project.command("pull", run.id, env={"FARM_TOKEN": viewer}, status=2).stderr
    assert "moved" in project.command("diff", run.id, "--stat", env={"FARM_TOKEN": viewer}).stdout


def test_a_canceled_steps_partial_files_can_be_got(farm):
    project = Project(farm)
    run = project.submit(f"echo half > part; {farm.held('work')['command']}").stdout.strip()
    farm.started("work")
    farm.wait(farm.remote.cancel(run).id)

    assert project.command("get", run, "part", "-o", "-").stdout == "half\n"


def test_get_copies_a_folder_with_modes_links_and_kept_files_and_overwrites_only_when_asked(farm):
    making = (
        f"mkdir out; cd out; echo '* export-ignore' > .gitattributes; seq 3 > tracked; {ODD_CHANGES}; echo k > a.log"
    )
    project, here = Project(farm), farm.directory / "here"
    shell(farm.directory / "by-hand", making)
    expected = files_in(farm.directory / "by-hand")
    run = project.finish([{"id": "work", "command": making, "keep": ["**/*.log"]}]).id
    shell(here, "mkdir out; echo mine > ../mine; ln -s ../../mine out/moved")

    assert "out/moved exists" in project.command("get", run, "out", cwd=here, status=2).stderr
    assert list(files_in(here)) == ["out/moved"]
    project.command("get", run, "./out/", "--force", cwd=here)

    assert files_in(here) == expected
    assert (farm.directory / "mine").read_text() == "mine\n"
    assert project.json("get", run, "out/a.log", "-o", "new/name")["files"] == ["new/name"]
    assert project.command("get", run, os.fsdecode(b"out/odd\n\xff *"), "-o", "new").stdout.startswith("Copied 1 file")
    project.command("get", run, ".", "-o", farm.directory / "all")
    assert set(files_in(farm.directory / "all")) == {*expected, ".gitignore", "tracked"}
    assert "names it in `keep`" in project.command("get", run, "out/*", status=2).stderr
    assert "leads out of the checkout" in project.command("get", run, "../x", status=2).stderr


def test_a_run_that_was_run_here_says_where_its_files_are(farm):
    run = farm.json("run", farm.write([{"id": "work", "command": "touch made"}]))["id"]

    for arguments in (("diff", run), ("pull", run), ("get", run, "made")):
        assert f"its files are in {farm.directory}" in farm.command(*arguments, status=2).stderr


@pytest.mark.slow
def test_a_merge_beneath_a_steps_commit_has_the_identity_of_its_worker(cluster, tmp_path, monkeypatch):
    shell(home := tmp_path / "me", "printf '[user]\\nname = Me\\nemail = me@example.com\\n' > .gitconfig")
    cluster.start_coordinator()
    with monkeypatch.context() as patch:
        patch.setenv("HOME", str(home))
        cluster.start_workers("only")
    project, committing = Project(cluster), "touch {0}; git add -A; git commit -qm {0}; git rev-parse HEAD".format
    steps = [{"id": it, "checkout": "own", "command": committing(it)} for it in "ab"]
    report = project.finish([*steps, {"id": "c", "dependsOn": ["a", "b"], "command": committing("c")}])

    pulled = project.json("pull", report.id)["commit"]

    assert pulled == report.steps[2].output["stdout_tail"].strip()
    assert project.shell(f"git log --format='%ae %ce' main..{pulled}").split() == ["me@example.com"] * 8
