"""Taking, restoring and merging snapshots, with real git and no farm."""

import itertools
import os
import tempfile
import time
from contextlib import closing
from dataclasses import replace

import pytest

from farm.git import snapshot
from farm.git.command import CannotDeliver, Git, GitError, find_git, launch_here, make_bare
from farm.git.conversion import prepared, tree_to_commit
from farm.git.merge import Conflict, merge
from farm.git.restore import restore
from farm.git.take_snapshot import take
from farm.git.working_tree import take as take_working_tree
from farm.worker.checkouts import cache as cache_module
from farm.worker.checkouts.cache import ObjectCache
from farm.worker.failures import Interrupted
from farm.worker.processes.guardian import Guardian
from farm.worker.processes.launcher import launch_under
from tests.support.checkouts import REPOSITORY, files_in, history_of, shell
from tests.support.tools import tool

ODD_FILES = r"""
printf 'a\r\nb\n' > mixed.txt; echo '$Id$' > id.txt; echo '* text eol=crlf ident' > .gitattributes
echo x > run.sh; chmod +x run.sh; ln -s nowhere dangling; mkdir 'a dir'; ln -s 'a dir' link; : > 'a dir/empty'
for name in 'new
line' '-rf' ':(glob)*' 'quo"te\' 'café' "$(printf 'bad\377')" 'git~1' ' '; do echo odd > "./$name"; done
"""
DIVERGED = (
    f"{REPOSITORY}; git switch -qc side; echo 1 > tracked; git commit -qam 1; "
    "git switch -q main; echo 2 > tracked; git commit -qam 2"
)
WITH_SUBMODULE = (
    f"(mkdir ../lib; cd ../lib; {REPOSITORY}; git commit -q --amend -m library); {REPOSITORY}; "
    "git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib"
)


class Repositories:
    def __init__(self, root):
        self.root = root
        make_bare(root / "cache")
        self.cache = Git(root / "cache")

    def private(self, name):
        make_bare(self.root / f"{name}.private")
        (self.root / name).mkdir(exist_ok=True)
        return Git(self.root / f"{name}.private", self.root / name, borrowed=(self.root / "cache/objects",))

    def take(self, name, script="", keep=()):
        shell(self.root / name, script)
        return self.store(take(self.private(name), keep))

    def store(self, taken):
        with tempfile.TemporaryFile() as pack:
            taken.git.pack([taken.id], [], pack)
            self.cache.run("index-pack", "--stdin", input=pack)
        return snapshot.read(self.cache, taken.id)

    def restore(self, name, state, keep=()):
        restore(self.private(name), self.cache, state, keep, {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"})
        return self.root / name

    def merged(self, ours, theirs, keep=(), start=REPOSITORY):
        base = self.take("ours", start, keep)
        self.restore("theirs", base, keep)
        state = merge(self.cache, base, self.take("ours", ours, keep), self.take("theirs", theirs, keep), "step")
        return self.restore("merged", state, keep)


@pytest.fixture
def repos(tmp_path):
    (tmp_path / "odd: place").mkdir()
    return Repositories(tmp_path / "odd: place")


@pytest.mark.parametrize(
    "script",
    [
        f"{REPOSITORY}; {ODD_FILES}",
        f"{REPOSITORY}; rm tracked; mkdir tracked; echo inner > tracked/file",
        f"{REPOSITORY}; mkdir d; echo f > d/f; git add d; git commit -qm d; mv d e; ln -s e d",
        f"{REPOSITORY}; echo a > a.log; git add -f a.log; git commit -qm log; echo b > a.log; rm tracked",
        f"{REPOSITORY}; echo staged > tracked; echo a > a.log; git add -f tracked a.log; echo later > tracked",
        f"{REPOSITORY}; git tag light; git tag -am é v1; git switch -qc topic/x; git commit -qm two --allow-empty",
        f"{REPOSITORY}; git checkout -q --detach; git commit -qm two --allow-empty",
        f"{REPOSITORY}; echo more >> tracked; git stash -q",
        "git init -q -b trunk; echo a > a",
        f"{REPOSITORY}; git commit -qm two --allow-empty; git rev-parse HEAD > .git/shallow; git prune",
        f"{REPOSITORY}; for n in $(seq 25); do git tag -am $n v$n; done; git tag light",
        f"{DIVERGED}; git merge side || :",
        f"{DIVERGED}; git rebase side || :",
        f"{DIVERGED}; echo 3 > tracked; git stash -q; git switch -q side; git stash pop || :",
        f"{WITH_SUBMODULE}; cd lib; git switch -qc topic; echo 1 > tracked; git commit -qam 1; touch new",
    ],
    ids=[
        "odd",
        "file-to-folder",
        "folder-to-link",
        "ignored",
        "staged",
        "refs",
        "detached",
        "stash",
        "unborn",
        "shallow",
        "tags",
        "merge",
        "rebase",
        "stash-conflict",
        "submodule",
    ],
)
def test_a_restored_repository_is_as_the_original(repos, script):
    state = repos.take("first", script)

    first, second = repos.root / "first", repos.restore("second", state)

    assert repos.take("second") == state
    assert files_in(second) == files_in(first)
    assert history_of(second) == history_of(first)


def test_a_directory_with_no_repository_comes_back_with_none(repos):
    state = repos.take("first", f"{ODD_FILES} echo '*.log' > .gitignore; echo a > a.log")
    shell(repos.root / "second", REPOSITORY)

    second = repos.restore("second", state)

    assert not (second / ".git").exists()
    assert files_in(second) == {name: it for name, it in files_in(repos.root / "first").items() if name != "a.log"}


def test_a_nested_repository_travels_as_ordinary_files_less_what_anyone_ignores(repos):
    state = repos.take(
        "first",
        f"""{REPOSITORY}; git init -q new; echo a > new/a; echo a > new/a.log; git init -q new/deeper
        echo b > new/deeper/b; echo secret > new/.git/info/exclude; echo s > new/secret
        mkdir old; (cd old; {REPOSITORY}); git add old; git commit -qm linked; echo edited > old/tracked""",
    )

    files = files_in(repos.restore("second", state))

    assert set(files) == {".gitignore", "tracked", "new/a", "new/deeper/b", "old/.gitignore", "old/tracked"}
    assert files["old/tracked"][0] == b"edited\n"
    assert repos.take("second") == state


@pytest.mark.parametrize("command", ["merge side", "rebase side", "cherry-pick side", "revert --no-edit side"])
def test_an_unfinished_command_can_be_finished_in_another_checkout_and_is_no_branch_until_then(repos, command):
    state = repos.take("first", f"{DIVERGED}; git {command} || :")
    name = command.split()[0]
    with pytest.raises(CannotDeliver, match=f"middle of `git {name}`, with a conflict in tracked"):
        prepared(repos.cache, state)
    repos.restore("second", state)

    finished = repos.take("second", f"echo 3 > tracked; git add -A; GIT_EDITOR=true git {name} --continue")

    assert prepared(repos.cache, finished).tree == repos.cache.tree_of(finished.head)
    assert repos.cache.reaches(finished.head, state.refs["refs/heads/side"]) == (name in ("merge", "rebase"))


def test_a_decrypted_file_keeps_its_blob_when_a_step_drops_its_attribute(repos):
    locking = "git config filter.rev.clean rev; echo 's* filter=rev' > .gitattributes; echo plain > secret"
    start = repos.take("first", f"{REPOSITORY}; {locking}; git add -A; git commit -qm locked")
    repos.restore("second", start)

    state = repos.take("second", "echo '* text=auto' > .gitattributes")

    tree = tree_to_commit(repos.cache, prepared(repos.cache, state, start))
    assert repos.cache.text("diff-tree", "--name-only", start.head, tree) == ".gitattributes"


def test_files_in_a_submodule_that_is_no_repository_are_an_error_unless_they_came_so(repos):
    whole = repos.take("first", WITH_SUBMODULE)
    start = replace(whole, submodules={})  # as 0.1.0 took it
    make_bare(repos.root / "lacking")
    with tempfile.TemporaryFile() as pack:
        repos.cache.pack([snapshot.write(repos.cache, start)], [], pack)
        (lacking := Git(repos.root / "lacking")).run("index-pack", "--stdin", input=pack)
    assert prepared(lacking, start, start).tree == lacking.tree_of(start.head)

    emptied = repos.take("first", "git submodule -q deinit lib")
    with pytest.raises(CannotDeliver, match="lib was not checked out"):  # though another run has brought its commit
        prepared(repos.cache, repos.take("first", "touch lib/new"), emptied)


def test_a_merge_of_commits_that_conflict_holds_no_file_as_it_is_checked_out(repos):
    converting = r"echo '*.bat eol=crlf' > .gitattributes; printf 'a\r\n' > a.bat"
    start = f"{REPOSITORY}; {converting}; git add -A; git commit -qm 2"
    changing = "echo {} > tracked; git commit -qam changed; echo 3 > tracked".format

    merged = repos.merged(changing(1), changing(2), start=start)

    assert shell(merged, "git cat-file blob HEAD:a.bat; cat tracked") == "a\n3\n"


@pytest.mark.tools
def test_newer_forms_are_refused_as_any_other_and_do_not_spread_to_checkouts(repos, monkeypatch):
    monkeypatch.setenv("PATH", f"{tool('git', 'git').parent}:{os.environ['PATH']}")
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
    find_git.cache_clear()
    try:
        shell(repos.root / "user", f"{DIVERGED}; git cherry-pick side || git add tracked; test -d .git/reftable")
        monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
        with pytest.raises(GitError, match="middle of `git cherry-pick`"):
            take_working_tree(repos.root / "user", repos.root / "fresh")
        shell(repos.root / "user", "git cherry-pick --abort")
        state = repos.store(take_working_tree(repos.root / "user", repos.root / "fresh"))
        assert shell(repos.restore("there", state), "git rev-parse --show-object-format; cat tracked") == "sha1\n2\n"
    finally:
        find_git.cache_clear()


def test_no_file_vanishes_for_being_ignored_after_a_merge_or_where_a_nested_repository_tracks_it(repos):
    nested = "git init -q in; cd in; touch a.log b.log; git add -f a.log; git commit -qm in"
    merged = repos.merged(f"echo 1 > r.csv; {nested}", "echo '*.csv' >> .gitignore")

    later = repos.take("merged", "echo 2 >> r.csv; touch other.csv")

    assert set(files_in(repos.restore("later", later))) == {".gitignore", "tracked", "r.csv", "in/a.log"}
    assert (merged / "r.csv").read_text() == "1\n2\n"


@pytest.mark.parametrize("then", ["true", "git add -A; git commit -qm all"])
def test_a_work_tree_inside_is_not_among_the_files_but_its_commits_are_kept(repos, then):
    adding = "git worktree add -q try; git -C try commit -qm tried --allow-empty"
    state = repos.take("here", f"{REPOSITORY}; {adding}; {then}", keep=["*.log"])

    assert repos.cache.text("ls-tree", "--name-only", tree_to_commit(repos.cache, state)) == ".gitignore\ntracked"
    assert "refs/heads/try" in state.refs


def test_checkouts_share_a_pack_that_has_nothing_of_another_runs(repos):
    first = repos.take("one", REPOSITORY)
    other = repos.take("one", "git switch -qc other; echo private > a; git add a; git commit -qm private")
    later = repos.take("one", "git switch -q main; git branch -qD other; git commit -qm later --allow-empty")

    places = [repos.restore(name, state) for name, state in zip("abc", (first, other, later), strict=True)]

    packs = [{it.stat().st_ino for it in place.glob(".git/objects/pack/*.pack")} for place in places]
    assert packs[0] and packs[0] < packs[1] and packs[0] < packs[2]  # noqa: PT018
    assert other.head not in shell(places[2], "git fsck; git cat-file --batch-all-objects --batch-check")


def test_restoring_removes_all_that_a_lost_attempt_left_but_ignored_files(repos):
    keep = ["*.log"]
    state = repos.take("here", f"{REPOSITORY}; mkdir deps; echo lib > deps/lib; echo good > kept.log", keep)
    here = repos.root / "here"
    before = files_in(here), history_of(here)
    shell(
        here,
        """git switch -qc lost; echo 1 > tracked; git commit -qam 1; git switch -q main; echo 2 > tracked
        git commit -qam 2; git merge lost || true; touch .git/index.lock; git init -q clone; echo a > clone/a
        echo hidden > .gitignore; echo a > hidden; mkdir sub; echo x > sub/.gitignore; echo a > sub/x
        echo bad > kept.log; echo bad > more.log""",
    )

    repos.restore("here", state, keep)

    assert (files_in(here), history_of(here)) == before
    assert not (here / ".git/MERGE_HEAD").exists()


def test_a_snapshot_depends_on_the_files_alone_and_not_on_earlier_ones(repos, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(repos.root))
    repos.take("here", f"{REPOSITORY}; echo a > soon-ignored; echo a > b")

    state = repos.take("here", "echo soon-ignored >> .gitignore; rm b; mkdir b; echo c > b/c")

    assert take_working_tree(repos.root / "here", repos.root / "fresh").id == state.id


def test_taking_a_users_tree_changes_nothing_runs_nothing_and_heeds_their_ignore_file(tmp_path, monkeypatch):
    (tmp_path / "ignore").write_text(".env\n")
    (tmp_path / "config").write_text(f"[core]\nexcludesFile = {tmp_path}/ignore\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    tree = tmp_path / "tree"
    shell(
        tree,
        f"""{REPOSITORY}; git branch private; git update-index --assume-unchanged tracked; echo hidden > tracked
        echo secret > .env; echo new > new; echo '* filter=f' > .gitattributes
        git config filter.f.clean 'touch ran'; git config core.fsmonitor 'touch ran'""",
    )
    before = {path: path.read_bytes() for path in tree.rglob("*") if path.is_file()}

    taken = take_working_tree(tree, tmp_path / "private")

    assert {path: path.read_bytes() for path in tree.rglob("*") if path.is_file()} == before
    assert (taken.untracked, taken.state.refs) == ((b".gitattributes", b"new"), {})
    assert taken.git.text("show", f"{taken.id}:tracked") == "hidden"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"{REPOSITORY}; mkdir d; ln -s x d/.GitModules", "d/.GitModules is a symlink"),
        ("git init -q --object-format=sha256", "sha256"),
        (f"{REPOSITORY}; git tag blob HEAD:tracked", "refs/tags/blob"),
        ("mkdir .GIT; echo a > .GIT/a", ".GIT/a"),
    ],
)
def test_what_cannot_be_carried_is_refused_by_name(repos, script, cause):
    with pytest.raises(GitError, match=cause):
        repos.take("here", script)


def test_a_pack_holds_only_what_changed_even_among_uncommitted_and_kept_files(repos):
    noise = "head -c 99999 /dev/urandom"
    before = repos.take("here", f"{REPOSITORY}; {noise} > untracked; {noise} > a.log", ["*.log"])
    after = repos.take("here", "echo more >> tracked; echo b > b.log", ["*.log"])

    with tempfile.TemporaryFile() as pack:
        repos.cache.pack([after.id], [before.id], pack)
        assert len(pack.read()) < 2000


def test_a_merge_keeps_both_sides_commits_edits_and_kept_files(repos):
    merged = repos.merged(
        "sed -i.log 1s/1/one/ tracked; git commit -qam ours; echo a > loose",
        "sed -i.bak 9s/9/nine/ tracked; rm *.bak; git commit -qam theirs; git tag v1; echo b > b.log; echo c > c",
        keep=["b.log"],
    )

    assert (merged / "tracked").read_text().split() == ["one", *"2345678", "nine"]
    assert set(shell(merged, "git log --format=%s").splitlines()) == {"Merge step step", "ours", "theirs", "first"}
    assert shell(merged, "git status --porcelain --branch; git tag; cat b.log") == "## main\n?? c\n?? loose\nv1\nb\n"


def test_a_conflict_names_every_file_and_ref(repos):
    with pytest.raises(Conflict) as conflict:
        repos.merged(
            "echo 1 > tracked; echo 1 > clash; echo 1 > a.log; echo 1 > fine; git tag v1",
            "rm tracked; mkdir clash; echo 2 > clash/a; echo 2 > a.log; git commit -qam gone; git tag v1",
            keep=["*.log"],
        )

    assert conflict.value.names == ["clash", "tracked", "a.log", "refs/tags/v1"]


WITH_FEAT = f"{REPOSITORY}; git branch feat; echo m > m; git add m; git commit -qm on-main"
COMMIT_ON_FEAT = "git switch -q feat; echo 1 > new; git add new; git commit -qm visit; git switch -q main"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("then", "status", "commits"),
    [
        ("", "", set()),
        ("echo s > s; git add s", "A  s\n", set()),
        ("echo s > s; git add s; git commit -qm stay", "", {"stay", "Merge step step"}),
    ],
)
def test_a_commit_on_the_branch_that_the_other_side_switched_to_stays(repos, order, then, status, commits):
    merged = repos.merged(*[f"git switch -q feat; {then}", COMMIT_ON_FEAT][::order], start=WITH_FEAT)

    assert shell(merged, "git status --porcelain --branch; cat new") == f"## feat\n{status}1\n"
    assert set(shell(merged, "git log --format=%s").splitlines()) == {"first", "visit", *commits}
    assert shell(merged, "git log --format=%s main") == "on-main\nfirst\n"


def test_commits_on_two_branches_stay_each_on_its_own(repos):
    merged = repos.merged(*(f"git switch -qc {it}; echo 1 > {it}; git add {it}; git commit -qm {it}" for it in "ab"))

    assert shell(merged, "git log --format=%s a --; git log --format=%s b --").split() == ["a", "first", "b", "first"]
    assert shell(merged, "git status --porcelain --branch") == "## a\n?? b\n"


@pytest.mark.parametrize(
    ("ours", "theirs", "name"),
    [
        ("git switch -q feat; echo 2 > new; git add new; git commit -qm stay", COMMIT_ON_FEAT, "new"),
        ("git switch -q feat", "git branch -D feat", "refs/heads/feat"),
        ("git switch -qc new", "git switch -q --detach; git commit -qm loose --allow-empty", "HEAD"),
        ("git switch -qc new", "git switch -q feat", "HEAD"),
    ],
)
def test_a_merge_that_would_lose_or_undo_a_commit_is_a_conflict(repos, ours, theirs, name):
    with pytest.raises(Conflict) as conflict:
        repos.merged(ours, theirs, start=WITH_FEAT)

    assert conflict.value.names == [name]


def test_a_users_ignore_patterns_hold_in_every_later_checkout(repos, monkeypatch):
    (repos.root / "git").mkdir()
    (repos.root / "git/ignore").write_bytes(b"\xef\xbb\xbf.venv/\r\n# mine\r\n\r\n*.secret\r\ncaf\xe9")
    shell(repos.root / "user", f"{REPOSITORY}; printf 'local\\n!open.secret' >> .git/info/exclude")
    with monkeypatch.context() as user:
        user.setenv("XDG_CONFIG_HOME", str(repos.root))
        user.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        base = repos.store(take_working_tree(repos.root / "user", repos.root / "fresh"))
    making = "mkdir -p .venv; touch .venv/lib a.secret local \"$(printf 'caf\\351')\""
    for name in ("ours", "theirs"):
        repos.restore(name, base)
        assert repos.take(name, making).id == base.id

    ours = repos.take("ours", "touch open.secret; echo one >> .git/info/exclude")
    theirs = repos.take("theirs", "touch made; echo two >> .git/info/exclude")
    state = merge(repos.cache, base, ours, theirs, "step")
    merged = repos.restore("merged", state)

    assert repos.take("merged", f"{making}; touch one two").id == state.id
    assert shell(merged, "git status --porcelain") == "?? made\n?? open.secret\n"
    assert set(files_in(repos.restore("ours", base))) >= {".venv/lib", "a.secret"}
    assert repos.take("ours").id == base.id


@pytest.mark.parametrize("setting", ["autocrlf = True", "autocrlf", "autocrlf = input", "eol = crlf"])
def test_a_users_line_ending_settings_hold_in_every_later_checkout(repos, monkeypatch, setting):
    (repos.root / "config").write_text(f"[core]\n{setting}\n")
    attributes = "echo 'dos text' > .gitattributes" if "eol" in setting else "true"
    committing = "git -c core.autocrlf=true add -A; git commit -qm dos"
    shell(repos.root / "user", f"{REPOSITORY}; {attributes}; printf 'a\\r\\n' > dos; {committing}")
    with monkeypatch.context() as user:
        user.setenv("GIT_CONFIG_GLOBAL", str(repos.root / "config"))
        base = repos.store(take_working_tree(repos.root / "user", repos.root / "fresh"))
    for name in ("ours", "theirs"):
        assert shell(repos.restore(name, base), "git status --porcelain") == ""
        assert repos.take(name).id == base.id

    state = merge(repos.cache, base, repos.take("ours", "touch a"), repos.take("theirs", "touch b"), "step")

    merged = repos.restore("merged", state)
    assert shell(merged, "git add -A; git status --porcelain") == "A  a\nA  b\n"
    shell(merged, "rm dos; git checkout -q dos")
    assert (merged / "dos").read_bytes() == (b"a\n" if "input" in setting else b"a\r\n")


def test_a_kept_glob_with_no_slash_matches_at_any_depth(repos):
    keep = ["*.log", "deps", "out/*.o"]
    files = "a.log sub/b.log sub/deps/lib out/c.o sub/out/d.o"
    state = repos.take(
        "here", f"{REPOSITORY}; echo '*.o' >> .gitignore; mkdir -p out sub/out sub/deps; touch {files}", keep
    )

    assert set(files_in(repos.restore("there", state, keep))) == {".gitignore", "tracked", *files.split()[:-1]}


def test_the_cache_drops_old_snapshots_and_keeps_needed_and_recent_ones_whole(repos, monkeypatch):
    monkeypatch.setattr(cache_module, "RECENT", 1)
    monkeypatch.setattr(cache_module, "SLACK", 1)
    cache, clock = ObjectCache(repos.root / "worker-cache", None), itertools.count(1)
    states = [repos.take("here", f"echo {number} > file") for number in range(4)]
    with cache.using(launch_here) as git:
        for state in states:
            with tempfile.TemporaryFile() as pack:
                repos.cache.pack([state.id], [], pack)
                cache.add(git, state.id, pack)
            os.utime(git.git_dir.with_name("whole") / state.id, (0, next(clock)))

        cache.trim({states[0].id}, launch_here)  # it does not wait for this user, who loses nothing

        assert [git.run("show", f"{state.id}:file") for state in states] == [b"0\n", b"1\n", b"2\n", b"3\n"]
        with cache.using(launch_here) as new:
            assert [cache.has(new, state.id) for state in states] == [True, False, False, True]
            shown = [new.ask("show", f"{state.id}:file", codes=(0, 128)).stdout for state in states]
            assert shown == [b"0\n", b"", b"", b"3\n"]
    cache.trim({states[0].id}, launch_here)
    assert list((repos.root / "worker-cache").iterdir()) == [new.git_dir.parent]


def test_an_attempts_git_ends_with_its_lease_and_no_other_starts(repos):
    reading, writing = os.pipe()
    with closing(Guardian()) as guardian, guardian.launcher(time.monotonic() + 1) as launcher:
        git = Git(repos.cache.git_dir, launch=launch_under(launcher))
        with os.fdopen(reading, "rb") as never_ending, tempfile.TemporaryFile() as said, pytest.raises(Interrupted):
            git.launch(
                [find_git(), "hash-object", "--stdin"], git.environment(), repos.root, (never_ending, said, said)
            )
        with pytest.raises(Interrupted):
            git.run("init", repos.root / "late")

    with pytest.raises(BrokenPipeError):
        os.write(writing, b"nobody reads this")
    os.close(writing)
    assert not (repos.root / "late").exists()


def test_a_snapshot_of_a_later_format_is_refused(repos):
    later = snapshot.commit_of(repos.cache, snapshot.EMPTY_TREE, '{"farm_snapshot": 3}')

    with pytest.raises(GitError, match="upgrade farm"):
        snapshot.read(repos.cache, later)
