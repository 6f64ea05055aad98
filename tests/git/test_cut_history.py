"""Snapshots whose history is cut in different places, in one store and one worker's cache."""

import pytest

from farm.git import snapshot
from farm.git.command import Git, make_bare
from farm.git.store import Store, unpack
from farm.git.take_snapshot import take
from tests.support.checkouts import REPOSITORY, shell


@pytest.fixture
def store(tmp_path):
    shell(tmp_path / "whole", f"{REPOSITORY}; for n in 1 2 3; do echo $n > tracked; git commit -qam $n; done")
    shell(tmp_path / "cut", "git clone -q --depth 1 file://$PWD/../whole .; git remote remove origin")
    return Store(tmp_path)


def saved(store, folder, before=None):
    make_bare(private := folder.with_suffix(".private"))
    taken, haves = take(Git(private, folder, (store.path / "objects",))), [before] if before else []
    with store.spool() as pack:
        snapshot.pack(taken.git, taken.id, haves, pack)
        store.receive("run", "token", taken.id, pack, haves or None)
    return taken.id


def fetched(store, git_dir, id, *haves, cuts=()):
    make_bare(git_dir)
    with store.spool() as pack:
        store.pack(id, haves, pack, cuts)
        unpack(git := Git(git_dir), pack)
    return git


def commits_of(git, id):
    """It fails unless their files are there too."""
    state = snapshot.read(git, id)
    (git.git_dir / "shallow").write_text("".join(f"{it}\n" for it in state.shallow))
    git.run("rev-list", "--objects", id)
    return len(git.text("rev-list", state.head).split())


def test_a_worker_that_has_a_shallow_clone_gets_all_of_an_older_commit(store, tmp_path):
    cut = saved(store, tmp_path / "cut")
    shell(tmp_path / "whole", "git reset -q --hard HEAD~")
    older = saved(store, tmp_path / "whole")
    fetched(store, tmp_path / "cache", cut)

    assert commits_of(fetched(store, tmp_path / "cache", older, cut), older) == 3


def test_history_that_a_step_fetches_is_saved(store, tmp_path):
    before = saved(store, tmp_path / "cut")
    fetched(store, tmp_path / "cache", before)

    for how, count in (("--deepen 1", 2), ("--unshallow", 4)):
        shell(tmp_path / "cut", f"git fetch -q {how} file://$PWD/../whole main")
        after = saved(store, tmp_path / "cut", before)
        assert commits_of(fetched(store, tmp_path / "cache", after, before), after) == count
        before = after


def test_a_shallow_clone_is_sent_a_file_that_only_a_commit_before_its_cut_had(store, tmp_path):
    head = shell(tmp_path / "cut", "git rev-parse HEAD").strip()
    shell(tmp_path / "whole", "git checkout -q HEAD~ tracked; git commit -qm back")

    git = fetched(store, tmp_path / "cut/.git", id := saved(store, tmp_path / "whole"), head, cuts=[head])

    assert git.text("cat-file", "blob", f"{id}:tracked") == "2"
